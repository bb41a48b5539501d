"""The validated, typed form of a job's config. `conf/` has the defaults and their meanings."""

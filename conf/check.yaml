defaults:
  - common
  - retrieval
  - _self_
  - data: ???
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

size: 224               # side of the aligned crops in pixels; a later run reuses them from the cache

"""Content-addressed stages: their keys, their storage and their locks."""

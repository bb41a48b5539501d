"""The cached steps of a run."""

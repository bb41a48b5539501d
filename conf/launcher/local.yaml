# @package _global_
# Runs jobs in parallel on this machine, and distributes them over its GPUs.
defaults:
  - override /hydra/launcher: joblib

hydra:
  mode: MULTIRUN
  launcher:
    n_jobs: 2

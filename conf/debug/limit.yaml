# @package _global_
# The whole recipe on a few samples. The other debug modes build on this one.
debug: limit
data: {limit: 128}
stored_views: 0
wandb: {mode: disabled}
hydra:
  run:
    dir: outputs/debug/${now:%Y-%m-%d_%H-%M-%S.%f}
  sweep:
    dir: outputs/debug/${now:%Y-%m-%d_%H-%M-%S.%f}_sweep

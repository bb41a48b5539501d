# @package _global_
# One training batch and one validation batch in each stage.
defaults: [limit, _self_]

debug: fast_dev_run
trainer: {fast_dev_run: true}
dar: {keep: always}

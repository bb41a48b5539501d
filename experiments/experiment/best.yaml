# @package _global_
# relage train experiment=best data=appa_real
#
# The most accurate recipe: cross-fitted heads on three frozen CLIP models.
defaults:
  - override /backbone: clip_trio

bar: {train_on_valid: true}
dar: {rounds: 0}

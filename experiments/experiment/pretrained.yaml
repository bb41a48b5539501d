# @package _global_
# The recipe of `pretrained`, which scripts/build_pretrained.py also calibrates and packages.
defaults:
  - override /data: fairface
  - override /backbone: clip_b16

backbone:
  # What FairFace's crops cover, so that a whole photo gives the network the same input.
  window: {left: 0.161, top: 0.268, side: 0.679, size: 160}
  tap_region: null
head: {l1_weight: 0.3}
bar:
  folds: null
  members: 3
  trunk: {widths: [128], input_dropout: 0.7}
dar: {rounds: 0}        # a DAR would hold the features of its references
data:
  shares: {valid: 0.03, calibration: 0.01}   # the script replaces the intervals

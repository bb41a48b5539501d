# @package _global_
# relage train experiment=trained_encoder data=appa_real
#
# The relative-age paper's method at a size that a CPU can train: a BAR and a DAR that both train
# their encoder. docs/results.md has its control.
defaults:
  - override /backbone: resnet18

data: {fraction: 0.5}
backbone: {size: 112, tune: all}   # trainable blocks
bar:
  trunk: {input_dropout: 0.0}
  phases:
    mean: {epochs: 0}
    both: {epochs: 0}
    all: {epochs: 6, lr: 1e-3}
dar:
  rounds: 1
  keep: always
  encoder: bank
  schedule: {epochs: 3, lr: 5e-4, batch_size: 32}

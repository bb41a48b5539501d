# @package _global_
# relage train experiment=relative_paper data=morph trainer.devices=2
#
# Sandhaus and Keller's recipe at full size. It needs GPUs.
defaults:
  - override /backbone: vgg16
  - override /head: attention
  - override /uncertainty: none
  - override /optimizer: ranger

data:
  shares: {valid: 0.02, calibration: 0.0, test: 0.2}   # split fractions
backbone: {tune: all}   # trainable blocks
augment: {rotation: 10.0, shift: 0.05, grey: 0.0, erase: 0.2, border: 0.0}
age_balance: 0.0
bar:
  attention_views: 10
  trunk: {widths: [1024], input_dropout: 0.0, dropout: 0.1}
  phases:
    mean: {epochs: 0}
    both: {epochs: 0}
    all: {epochs: 50, lr: 3e-4, warmup: 0.0}
identity:
  schedule: {epochs: 30, warmup: 0.0}
dar:
  keep: always
  encoder: through      # end to end: gradients also flow through the references' features
  net: {projection: null, age_width: 128, widths: [2048, 1024, 512], scorer_width: 128}
  loss: {distance: squared, mean: 0.2, variance: 0.05, reversed: 1.0}
  schedule: {epochs: 150, lr: 3e-4, batch_size: 32, warmup: 0.0}
  later_lr: 3e-4        # the learning rate from round 2 on

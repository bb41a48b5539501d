# @package _global_
# relage train experiment=demo
#
# A small network, trained from scratch on synthetic faces. Nothing is downloaded.
defaults:
  - override /data: synthetic
  - override /backbone: tiny

backbone: {tune: all}   # trainable blocks
augment: {brightness: 0.05, contrast: 0.05, grey: 0.0, border: 0.0, zoom: 0.03}
stored_views: 1
bar:
  trunk: {widths: [64], input_dropout: 0.0, dropout: 0.1}
  phases:
    mean: {epochs: 0}
    both: {epochs: 0}
    all: {epochs: 12, lr: 5e-3}
dar:
  keep: always
  net: {projection: 32, widths: [64, 64]}
  schedule: {epochs: 8, lr: 3e-3, batch_size: 32}

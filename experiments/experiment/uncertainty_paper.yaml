# @package _global_
# relage train experiment=uncertainty_paper data=appa_real uncertainty=dropconnect
#
# The APPA-REAL study's DenseNet-121, trained in its three phases.
defaults:
  - override /backbone: densenet121
  - override /head: regression
  - override /uncertainty: dropconnect
  - override /optimizer: adam

backbone: {tune: all}   # trainable blocks
augment:
  {probability: 1.0, rotation: 10.0, shift: 0.1, zoom: 0.2, brightness: 0.2,
   contrast: 0.0, saturation: 0.0, grey: 0.0, border: 0.0}
stored_views: 4
age_balance: 0.0
bar:
  trunk: {widths: [512, 256], input_dropout: 0.0, dropout: 0.5}
  phases:
    mean: {epochs: 30, lr: 2e-4, batch_size: 32, patience: 5, cosine: false, warmup: 0.0}
    both: {epochs: 30, lr: 2e-4, batch_size: 32, patience: 5, cosine: false, warmup: 0.0}
    all: {epochs: 50, lr: 1e-5, batch_size: 32, patience: 5, cosine: false, warmup: 0.0}
dar: {rounds: 0}

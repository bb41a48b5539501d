# @package _global_
# relage train experiment=finetune data=appa_real trainer.devices=2
#
# Fine-tunes all of CLIP ViT-B/16, after its head has been trained on frozen features. It needs a GPU.
defaults:
  - override /backbone: clip_b16

backbone: {tune: all, lr: 5e-5, layer_decay: 0.75, drop_path: 0.1}
bar:
  ema_decay: 0.99
  phases:
    all: {epochs: 15, batch_size: 64, warmup: 0.1}
dar: {rounds: 1}

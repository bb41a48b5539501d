# @package _global_
# The recipe of `pretrained-small`: 16 patches of the face through 11 blocks of CLIP ViT-B/32.
defaults: [pretrained, _self_]

backbone:
  name: vit_base_patch32_clip_quickgelu_224.openai
  window: {left: 0.233, top: 0.322, side: 0.536, size: 128}
  remove: [blocks.11]
  taps: [8, 10]

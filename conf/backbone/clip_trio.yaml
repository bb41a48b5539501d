# Three CLIP models. Their errors differ, so the combination is more accurate than each one.
defaults: [clip_b16, _self_]

partners:               # auxiliary backbones, whose features are concatenated
  - name: vit_base_patch32_clip_quickgelu_224.openai
    size: 224
    taps: ${backbone.taps}
    tap_region: ${backbone.tap_region}
  - name: vit_large_patch14_clip_quickgelu_224.openai
    size: 168           # with `remove`, less than half the full model's cost
    taps: [15, 19]      # intermediate layers
    tap_region: ${backbone.tap_region}
    remove: [blocks.21, blocks.22, blocks.23]

# clip_trio without its largest model, for about a third of the FLOPs.
defaults: [clip_b16, _self_]

partners:               # auxiliary backbones, whose features are concatenated
  - name: vit_base_patch32_clip_quickgelu_224.openai
    size: 224
    taps: ${backbone.taps}
    tap_region: ${backbone.tap_region}

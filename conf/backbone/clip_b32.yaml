name: vit_base_patch32_clip_quickgelu_224.openai
taps: [-4, -2]   # intermediate layers: these blocks' mean outputs are appended to the features
tap_region: [0.29, 0.29, 0.71, 0.86]   # the face, without the background

name: synthetic
reader: {_target_: relage.pipeline.stages.synthetic.read}
faces: 1200   # the number of images
align: false

name: vgg16.tv_in1k
remove: [pre_logits]   # the fully connected layers

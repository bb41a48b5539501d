# A small ResNet with random weights, so nothing is downloaded.
name: test_resnet
pretrained: false
size: 48

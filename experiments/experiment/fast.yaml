# @package _global_
# relage train data=appa_real
#
# The default: heads on the cached features of a frozen CLIP ViT-B/32. Its values are in
# conf/train.yaml, so it overrides nothing.

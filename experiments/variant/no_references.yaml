# @package _global_
# A reference ablation (`sees`): the DAR's network and loss, without reference features or ages.
dar: {net: {sees: nothing}}

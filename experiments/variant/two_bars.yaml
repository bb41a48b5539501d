# @package _global_
# A control: an ensemble of two BARs and no DAR.
bar: {members: 2}
dar: {rounds: 0}

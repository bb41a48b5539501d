# @package _global_
# A deep ensemble: the epistemic variance is the variance between the members' estimates.
defaults:
  - dropout@uncertainty
  - _self_

uncertainty: {method: null, samples: 1}
bar: {members: 5}

# @package _global_
# No standard deviation branch: the aleatoric variance is the head's, and the epistemic one is 0.
uncertainty: null

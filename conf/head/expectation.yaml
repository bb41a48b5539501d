# DEX: classification into years; the estimate is the softmax's expectation.
_target_: relage.nets.heads.expectation.Expectation

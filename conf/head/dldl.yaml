# DLDL-v2: a softmax over ages, fitted to a Gaussian around the label.
_target_: relage.nets.heads.dldl.LabelDistribution
sigma: 2.0       # the Gaussian's standard deviation, in years
l1_weight: 1.0   # the loss weight of the estimate's absolute error

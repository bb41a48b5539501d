# Ordinal regression with soft targets from a Gaussian around the label.
_target_: relage.nets.heads.soft_ranking.SoftRanking
sigma: 2.0   # the Gaussian's standard deviation, in years

# CORAL: ordinal regression with one weight vector for all age thresholds.
_target_: relage.nets.heads.coral.Coral

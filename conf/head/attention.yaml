# @package _global_
# Hiba and Keller: a transformer over an image's views, then age bins with residual regressors.
head:
  _target_: relage.nets.heads.attention.Attention
  layers: 4               # transformer layers
  heads: 4                # attention heads; must divide the last of bar.trunk.widths
  mean_weight: 0.2        # as in head=mean_variance
  variance_weight: 0.05
bar:
  views: ${bar.attention_views}

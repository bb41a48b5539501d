# @package _global_
# A reference ablation (`sees`): the references have their ages, and their embeddings are zero.
dar: {net: {sees: ages}}

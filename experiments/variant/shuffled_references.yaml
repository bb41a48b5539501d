# @package _global_
# A reference ablation (`sees`): the embeddings are permuted among the references.
dar: {net: {sees: shuffled_faces}}

# @package _global_
# Prints where one epoch of each stage spends its time.
defaults: [limit, _self_]

debug: profiler
trainer: {profiler: simple, max_epochs: 1}
bar: {folds: null}

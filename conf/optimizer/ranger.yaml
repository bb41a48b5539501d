_target_: pytorch_optimizer.Ranger
degenerated_to_sgd: true   # as published; otherwise this library's first five steps increase the loss

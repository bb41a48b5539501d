# MC-DropConnect: each weight of the trunk is dropped with probability `rate`.
defaults: [dropout, _self_]

method: {_target_: relage.nets.stochastic.DropConnect, rate: 0.3}

_target_: torch.optim.Adam
weight_decay: 1e-4   # an L2 penalty on weight matrices and convolution kernels
fused: true

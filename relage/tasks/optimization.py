"""A task's optimizer and learning rate schedule."""

import math
from collections import defaultdict
from collections.abc import Mapping

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from relage.instantiate import call_target
from relage.settings.base import BaseSettings, Target


class OptimizationConfig(BaseSettings):
    optimizer: Target
    lr: float
    warmup: float = 0.0  # the fraction of all steps
    cosine: bool = False


def build_optimizer(
    module: nn.Module,
    config: OptimizationConfig,
    parameter_lrs: Mapping[str, float],
    allows_fused: bool = True,
) -> Optimizer:
    """Instantiate `config.optimizer`, without weight decay on biases and normalization layers.

    Args:
        parameter_lrs: By parameter name. Other parameters have `config.lr`.
    """
    parameters = defaultdict(list)
    for name, parameter in module.named_parameters():
        if parameter.requires_grad:
            parameters[parameter_lrs.get(name, config.lr), parameter.ndim > 1].append(parameter)
    groups = [
        {"params": members, "lr": lr} | ({} if decays else {"weight_decay": 0.0})
        for (lr, decays), members in parameters.items()
    ]
    target = {
        key: value for key, value in config.optimizer.items() if allows_fused or key != "fused"
    }
    return call_target(target, groups, lr=config.lr)


def build_scheduler(
    optimizer: Optimizer, config: OptimizationConfig, step_count: float
) -> LambdaLR:
    """Linear warmup and optional cosine annealing. Unbounded training has a constant rate."""

    def compute_lr_factor(step: int) -> float:
        if not 0 < step_count < math.inf:
            return 1.0
        warmup = min(1, (step + 1) / (1 + config.warmup * step_count))
        return warmup * ((1 + math.cos(math.pi * step / step_count)) / 2 if config.cosine else 1)

    return LambdaLR(optimizer, compute_lr_factor)

"""The trainable suffix of a task's backbone, and the learning rate of each of its parameters."""

from typing import Any

from timm.optim import param_groups_layer_decay
from torch import nn

from relage.nets.backbone import Backbone, FeatureExtractor
from relage.nets.encoder import split_backbone
from relage.settings.base import BaseSettings
from relage.settings.model import BackboneSpec, Tune

# The defaults for a pretrained transformer, whose features a head's learning rate would destroy.
TRANSFORMER_LR, TRANSFORMER_LAYER_DECAY = 3e-5, 0.75


class EncoderConfig(BaseSettings):
    architecture: BackboneSpec
    tune: Tune
    is_pretrained: bool = False
    lr: float | None = None  # of the last layer; None depends on the architecture
    layer_decay: float | None = None  # the factor per layer toward the input; None likewise
    drop_path: float = 0.0


def build_suffix(config: EncoderConfig, head_lr: float) -> tuple[nn.Module, dict[str, float]]:
    """Return the suffix with undefined weights, and its learning rates by parameter name."""
    backbone = Backbone.load(config.architecture, None, config.drop_path)
    lrs: dict[int, float] = {}
    for network in (m.network for m in backbone.modules() if isinstance(m, FeatureExtractor)):
        lr, layer_decay = head_lr, 1.0
        if config.is_pretrained and _has_attention(network):
            lr, layer_decay = min(head_lr, TRANSFORMER_LR), TRANSFORMER_LAYER_DECAY
        lr, layer_decay = config.lr or lr, config.layer_decay or layer_decay
        groups: list[dict[str, Any]] = [{"params": list(network.parameters()), "lr_scale": 1.0}]
        if layer_decay < 1:
            groups = param_groups_layer_decay(network, layer_decay=layer_decay)
        lrs |= {id(each): lr * group["lr_scale"] for group in groups for each in group["params"]}
    suffix = split_backbone(backbone, config.tune).suffix.train()
    return suffix, {name: lrs.get(id(each), head_lr) for name, each in suffix.named_parameters()}


def _has_attention(network: nn.Module) -> bool:
    return any("Attention" in type(module).__name__ for module in network.modules())

"""Splits a backbone into a frozen prefix, whose output is cached, and a trainable suffix.

A frozen backbone, partial fine-tuning and full fine-tuning differ only in the split point.
"""

import inspect
from dataclasses import replace
from typing import NamedTuple

import torch
from timm.models import VisionTransformer
from torch import Tensor, fx, nn

from relage.errors import RelageError, summarize_error
from relage.nets.augment import render_fixed_view, to_pixels
from relage.nets.backbone import Backbone, FeatureExtractor, IntermediateLayers
from relage.settings.model import Tune


class BackboneSplit(NamedTuple):
    """`suffix(prefix(pixels))` equals the backbone's output, up to the rounding of `ToHalf`."""

    prefix: nn.Module
    suffix: nn.Module


class MultiViewPrefix(nn.Module):
    """Runs `prefix` on each fixed view of crops, and returns fp32 [batch, views, ...]."""

    def __init__(self, prefix: nn.Module, view_count: int) -> None:
        super().__init__()
        self.prefix, self.view_count = prefix, view_count

    def forward(self, crops: Tensor) -> Tensor:
        pixels = to_pixels(crops)
        outputs = [self.prefix(render_fixed_view(pixels, view)) for view in range(self.view_count)]
        return torch.stack(outputs, dim=1).float()


class ToHalf(nn.Module):
    """Casts to fp16 for the cache. It ends the prefix, so that inference rounds as training did."""

    def forward(self, activations: Tensor) -> Tensor:
        return activations.half()


class TapTokenWriter(FeatureExtractor):
    """A ViT's frozen blocks, which append the pooled output of each of their taps as a token."""

    def forward(self, inputs: Tensor) -> Tensor:
        tokens, pooled = self.run_network(inputs)
        return torch.cat([tokens, torch.stack(pooled, dim=1)], dim=1)


class TapTokenReader(FeatureExtractor):
    """A ViT's tuned blocks, which move the last `token_count` tokens into their features."""

    def __init__(self, network: nn.Module, taps: IntermediateLayers, token_count: int) -> None:
        super().__init__(network, taps)
        self.token_count = token_count

    def forward(self, inputs: Tensor) -> Tensor:
        output, pooled = self.run_network(inputs[:, : -self.token_count])
        return torch.cat([output, inputs[:, -self.token_count :].flatten(1), *pooled], dim=1)


class TapChannelWriter(FeatureExtractor):
    """Other frozen blocks, which append their pooled taps as constant channels."""

    def forward(self, inputs: Tensor) -> Tensor:
        output, pooled = self.run_network(inputs)
        axis = self.taps.get_channel_axis(output)
        cells = output.movedim(axis, -1)
        appended = torch.cat(pooled, dim=1).unflatten(1, (*[1] * (output.ndim - 2), -1))
        return torch.cat([cells, appended.expand(*cells.shape[:-1], -1)], dim=-1).movedim(-1, axis)


class TapChannelReader(FeatureExtractor):
    """Other tuned blocks, which move the last `channel_count` channels into their features."""

    def __init__(self, network: nn.Module, taps: IntermediateLayers, channel_count: int) -> None:
        super().__init__(network, taps)
        self.channel_count = channel_count

    def forward(self, inputs: Tensor) -> Tensor:
        axis = self.taps.get_channel_axis(inputs)
        sizes = [inputs.shape[axis] - self.channel_count, self.channel_count]
        activations, appended = inputs.split(sizes, axis)
        output, pooled = self.run_network(activations)
        return torch.cat([output, appended.movedim(axis, -1).flatten(1, -2)[:, 0], *pooled], dim=1)


def split_backbone(backbone: Backbone, tune: Tune) -> BackboneSplit:
    """Split a backbone. Both parts share their parameters with it.

    Args:
        backbone: The network to split.
        tune: The number of final blocks in the suffix, which also holds the layers after them.
            With 0 the suffix is the identity, and with "all" the prefix is.
    """
    if tune == "all":
        return BackboneSplit(nn.Identity(), backbone)
    if tune == 0:
        return BackboneSplit(backbone, nn.Identity())
    if backbone.partners:
        raise RelageError(f"With backbone.partners, backbone.tune must be 0 or 'all', got {tune}.")
    blocks, taps = backbone.blocks, backbone.tapped.taps
    if tune >= len(blocks):
        raise RelageError(
            f"backbone.tune={tune} is out of range: use at most {len(blocks) - 1} blocks, or 'all'."
        )
    network = backbone.tapped.network
    prefix, suffix = _split_network(network, blocks, blocks[-tune - 1])
    frozen = tuple(block for block in taps.blocks if block not in blocks[-tune:])
    tuned_taps = replace(taps, blocks=tuple(b for b in taps.blocks if b not in frozen))
    if not frozen:
        suffix = FeatureExtractor(suffix, tuned_taps)
    elif isinstance(network, VisionTransformer):
        prefix = TapTokenWriter(prefix, replace(taps, blocks=frozen))
        suffix = TapTokenReader(suffix, tuned_taps, len(frozen))
    elif stages := getattr(network, "feature_info", None):
        channel_count = sum(stage["num_chs"] for stage in stages if stage["module"] in frozen)
        prefix = TapChannelWriter(prefix, replace(taps, blocks=frozen))
        suffix = TapChannelReader(suffix, tuned_taps, channel_count)
    else:
        raise RelageError(
            f"backbone.taps must lie among the tuned blocks, but backbone.tune={tune} freezes "
            f"{', '.join(frozen)}. Increase backbone.tune, or set 'backbone.taps=[]'."
        )
    return BackboneSplit(
        nn.Sequential(backbone.window, backbone.normalise, prefix, ToHalf()), suffix
    )


class _BlockTracer(fx.Tracer):
    """Traces into the containers of `blocks` only; every other module is a leaf."""

    def __init__(self, blocks: list[str]) -> None:
        super().__init__()
        self.blocks = blocks

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return not any(block.startswith(f"{name}.") for block in self.blocks)


def _split_network(
    network: nn.Module, blocks: list[str], last_frozen_block: str
) -> tuple[nn.Module, nn.Module]:
    try:
        nodes = list(_BlockTracer(blocks).trace(network, _get_default_arguments(network)).nodes)
        split_node = next(
            node for node in nodes if node.op == "call_module" and node.target == last_frozen_block
        )
        input_node, output_node = nodes[0], nodes[-1].args[0]
        return (
            _extract_subgraph(network, nodes, input_node, split_node),
            _extract_subgraph(network, nodes, split_node, output_node),
        )
    except Exception as error:
        raise RelageError(
            f"This backbone can't be split after {last_frozen_block} ({summarize_error(error)}). "
            "Use backbone.tune=0 or backbone.tune=all."
        ) from error


def _get_default_arguments(network: nn.Module) -> dict[str, object]:
    parameters = inspect.signature(network.forward).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def _extract_subgraph(
    network: nn.Module, nodes: list[fx.Node], start: fx.Node, end: fx.Node
) -> nn.Module:
    """Return the part of the traced network that computes `end` from `start`."""
    dependencies = {end}
    for node in reversed(nodes):
        if node in dependencies and node is not start:
            dependencies.update(node.all_input_nodes)
    graph = fx.Graph()
    node_map = {start: graph.placeholder("inputs")}
    for node in nodes:
        if node in dependencies and node is not start:
            if node.op == "placeholder":
                raise ValueError("a skip connection crosses the split point")
            node_map[node] = graph.node_copy(node, node_map.__getitem__)
    graph.output(node_map[end])
    return fx.GraphModule(network, graph)

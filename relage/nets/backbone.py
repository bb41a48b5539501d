"""A timm network or a custom module as a function from pixels to one feature vector per image."""

import math
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from relage.errors import RelageError, suggest_name, summarize_error
from relage.instantiate import instantiate_subclass
from relage.precision import disable_autocast
from relage.settings.model import BackboneSpec, NetworkSpec, Region, Window


class Normalize(nn.Module):
    """Standardizes pixels from 0 to 255 with a per-channel `mean` and `std` from 0 to 1."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std


@dataclass(frozen=True)
class IntermediateLayers:
    """The blocks whose spatially averaged outputs are appended to a network's output."""

    blocks: tuple[str, ...]
    prefix_token_count: int
    channels_last: bool
    region: Region | None = None  # None: the whole image

    def get_channel_axis(self, output: Tensor) -> int:
        return -1 if output.ndim == 3 or self.channels_last else 1

    def pool(self, output: Tensor) -> Tensor:
        """Average a block's tokens or feature map over `region`, to [batch, channels]."""
        if output.ndim == 3:
            tokens = output[:, self.prefix_token_count :]
            if self.region is None:
                return tokens.mean(1)
            grid = tokens.unflatten(1, (math.isqrt(tokens.shape[1]), -1))
        else:
            grid = output.movedim(self.get_channel_axis(output), -1)
        left, top, right, bottom = self.region or (0, 0, 1, 1)
        rows = _select_cells(top, bottom, grid.shape[1])
        return grid[:, rows, _select_cells(left, right, grid.shape[2])].mean((1, 2))


def _select_cells(start: float, stop: float, cell_count: int) -> slice:
    """Round a span, given as fractions of an axis, to at least one of its `cell_count` cells."""
    first = min(round(start * cell_count), cell_count - 1)
    return slice(first, max(round(stop * cell_count), first + 1))


class _ForwardState(threading.local):
    """The hook of the `FeatureExtractor` that this thread is running, and what it has recorded."""

    hook: _PoolingHook | None = None
    outputs: list[Tensor]


_forward_state = _ForwardState()


class _PoolingHook:
    """A permanent forward hook. Threads and extractors share blocks, so it holds no outputs."""

    def __init__(self, taps: IntermediateLayers) -> None:
        self.taps = taps

    def __call__(self, _block: nn.Module, _inputs: Any, output: Tensor) -> None:
        if _forward_state.hook is self:
            _forward_state.outputs.append(self.taps.pool(output.float()))


class FeatureExtractor(nn.Module):
    """Concatenates the output of `network` and the pooled outputs of `taps`. Thread-safe."""

    def __init__(self, network: nn.Module, taps: IntermediateLayers) -> None:
        super().__init__()
        self.network = network
        self.taps = taps
        self._hook = _PoolingHook(taps)
        self._hooked_blocks: list[tuple[int, nn.Module]] = []
        self._register_missing_hooks()

    def forward(self, inputs: Tensor) -> Tensor:
        """Return fp32 features, [batch, feature_dim], with the taps in execution order."""
        output, pooled = self.run_network(inputs)
        return torch.cat([output, *pooled], dim=1)

    def run_network(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the network's output and each tap's pooled output, all in fp32."""
        self._register_missing_hooks()  # the conversion to SyncBatchNorm replaces modules
        _forward_state.hook, _forward_state.outputs = self._hook, []
        try:
            return self.network(inputs).float(), _forward_state.outputs
        finally:
            _forward_state.hook, _forward_state.outputs = None, []

    def _register_missing_hooks(self) -> None:
        for index, name in enumerate(self.taps.blocks):
            block = self.network.get_submodule(name)
            if (index, block) not in self._hooked_blocks:
                block.register_forward_hook(self._hook)
                self._hooked_blocks.append((index, block))


class Resize(nn.Module):
    """Antialiased bicubic resizing as two matrix products, which ONNX computes identically.

    Args:
        window: The part of the source to resize. None is all of it.
    """

    weights: Tensor

    def __init__(self, source_size: int, target_size: int, window: Window | None = None) -> None:
        super().__init__()
        fractions = (window.left, window.top, window.side) if window else (0, 0, 1)
        left, top, side = (int(fraction * source_size + 1e-6) for fraction in fractions)
        self.rows, self.columns = slice(top, top + side), slice(left, left + side)
        identity, shape = torch.eye(side)[None, None], (target_size, side)
        weights = F.interpolate(identity, shape, mode="bicubic", antialias=True)
        self.register_buffer("weights", weights[0, 0], persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        with disable_autocast(pixels.device):
            return self.weights @ pixels[..., self.rows, self.columns] @ self.weights.T


class Backbone(nn.Module):
    """The main network and its auxiliary networks (`partners`), with input normalization.

    Args:
        architecture: The networks, their input sizes and their intermediate layers.
        pretrained: Whether timm loads pretrained weights.
        weights: A local checkpoint that timm loads instead of the hub's.
        drop_path: The stochastic depth rate of the last block. It acts only in training.
    """

    def __init__(
        self,
        architecture: NetworkSpec,
        pretrained: bool = False,
        weights: str | None = None,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        partners, self.window = getattr(architecture, "partners", ()), nn.Sequential()
        if window := getattr(architecture, "window", None):
            self.window.append(Resize(architecture.size, window.size, window))
            architecture = architecture.model_copy(update={"size": window.size})
        if weights and (partners or architecture.custom):
            raise RelageError(
                "backbone.weights is the checkpoint of one timm network, so it cannot be combined "
                "with backbone.partners or backbone.custom. Unset backbone.weights. To work "
                "offline, copy the networks into the Hugging Face cache and set HF_HUB_OFFLINE=1."
            )
        network = _create_network(architecture, pretrained, weights, drop_path, bool(window))
        for name in architecture.remove:
            _remove_layer(network, name)
        self.blocks = _list_block_names(network)
        block_count = len(self.blocks)
        if any(not -block_count <= tap < block_count for tap in architecture.taps):
            raise RelageError(
                f"backbone.taps={list(architecture.taps)} is out of range: this backbone has "
                f"{block_count} blocks, so use indices from {-block_count} to {block_count - 1}."
            )
        taps = IntermediateLayers(
            tuple(self.blocks[tap] for tap in architecture.taps),
            getattr(network, "num_prefix_tokens", 0),
            getattr(network, "output_fmt", "NCHW") == "NHWC",
            architecture.tap_region,
        )
        config = getattr(network, "pretrained_cfg", {})
        self.normalise = Normalize(
            config.get("mean", IMAGENET_DEFAULT_MEAN), config.get("std", IMAGENET_DEFAULT_STD)
        )
        self.tapped = FeatureExtractor(network.to(memory_format=torch.channels_last), taps)
        self.partners = nn.ModuleList()
        for partner in partners:
            resize = [Resize(architecture.size, partner.size)] * (partner.size != architecture.size)
            self.partners.append(
                nn.Sequential(*resize, Backbone(partner, pretrained, drop_path=drop_path))
            )

    @classmethod
    def load(
        cls, architecture: BackboneSpec, file: Path | None, drop_path: float = 0.0
    ) -> Backbone:
        """Build a backbone from a safetensors `file`. With None, its weights are uninitialized."""
        with _SkipInitialization():
            backbone = cls(architecture, drop_path=drop_path)
        if file:
            backbone.load_state_dict(load_file(file))
        return backbone.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        """Map [batch, 3, size, size], from 0 to 255, to [batch, feature_dim]."""
        pixels = self.window(pixels)
        features = self.tapped(self.normalise(pixels))
        return torch.cat([features, *(partner(pixels) for partner in self.partners)], dim=1)


class _SkipInitialization(TorchFunctionMode):
    """Skips in-place writes to parameters: initializing a ViT takes seconds."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        target = args[0] if args else kwargs.get("tensor")
        is_in_place = name.endswith("_") and not name.startswith(("_", "requires_grad"))
        return target if is_in_place and isinstance(target, nn.Parameter) else func(*args, **kwargs)


def _create_network(
    architecture: NetworkSpec,
    pretrained: bool,
    weights: str | None,
    drop_path: float,
    is_window: bool,
) -> Any:
    if architecture.custom:
        return instantiate_subclass(nn.Module, architecture.custom)
    name = architecture.name
    family, _, tag = name.partition(".")
    # This also rejects hf-hub: and local-dir: sources, which would supply the network's config.
    if not timm.is_model(family):
        raise RelageError(
            f"timm has no backbone '{name}'.{suggest_name(family, timm.list_models())}"
        )
    overlay = {}
    if weights:
        overlay = {"file": weights}
    elif tag == "openai":  # the hub has these as safetensors only under OpenCLIP's file name
        overlay = {"hf_hub_filename": "open_clip_model.safetensors"}
    try:
        config = timm.get_pretrained_cfg(name)
        has_fixed_size = config and config.fixed_input_size
        is_vit = timm.models.is_model_in_modules(family, ["vision_transformer"])
        crops_positions = (
            is_window and is_vit and config and architecture.size < config.input_size[1]
        )
        resizes = has_fixed_size and not crops_positions
        options: dict[str, Any] = {"img_size": architecture.size} if resizes else {}
        options |= {"drop_path_rate": drop_path} if drop_path else {}
        network = timm.create_model(
            name, pretrained, pretrained_cfg_overlay=overlay, num_classes=0, **options
        )
    except Exception as error:
        if "drop_path_rate" in str(error):
            raise RelageError(f"'{name}' has no drop path. Pass backbone.drop_path=0.") from error
        raise RelageError(
            f"The backbone '{name}' could not be fetched ({summarize_error(error)}). Check the "
            "name and the connection to huggingface.co. Offline, copy it into the Hugging Face "
            "cache, or train with backbone.weights set to a local file."
        ) from error
    if crops_positions:
        _crop_position_embedding(network, architecture.size)
    return network


def _crop_position_embedding(vit: Any, size: int) -> None:
    """Keep the central positions. timm would resample them all, which a small grid suffers from."""
    old_side = vit.patch_embed.grid_size[0]
    vit.patch_embed.set_input_size(img_size=size)
    side, embedding = vit.patch_embed.grid_size[0], vit.pos_embed.detach()
    prefix, grid = embedding.split([embedding.shape[1] - old_side**2, old_side**2], dim=1)
    span = slice(start := (old_side - side + 1) // 2, start + side)
    grid = grid.unflatten(1, (old_side, old_side))[:, span, span].flatten(1, 2)
    vit.pos_embed = nn.Parameter(torch.cat([prefix, grid], dim=1))


def _remove_layer(network: nn.Module, name: str) -> None:
    if name not in dict(network.named_modules()):
        raise RelageError(f"backbone.remove: this backbone has no layer '{name}'.")
    network.set_submodule(name, nn.Identity())


def _list_block_names(network: Any) -> list[str]:
    """Return the stages in timm's `feature_info`, or else the network's children."""
    if hasattr(network, "feature_info"):
        return [block["module"] for block in network.feature_info]
    return [name for name, _ in network.named_children()]

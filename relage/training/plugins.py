"""Replacements for two of Lightning's default plugins."""

from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins import LayerSync, TorchCheckpointIO
from timm.layers import BatchNormAct2d, convert_sync_batchnorm
from torch import nn

from relage.atomic_io import atomic_write

CONVERTIBLE_LAYERS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, BatchNormAct2d)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's default writes through the system's temporary directory, which is not atomic."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        with atomic_write(Path(path)) as temp_path, temp_path.open("wb") as file:
            torch.save(checkpoint, file)


class SyncBatchNormPlugin(LayerSync):
    """Synchronizes batch norm across ranks without changing the network's function.

    Lightning's conversion drops whatever a subclass adds, such as the activation of timm's
    `BatchNormAct2d`. A subclass that timm can't convert either stays unsynchronized.
    """

    def apply(self, model: nn.Module) -> nn.Module:
        layers = model.named_modules()
        self.originals = {
            name: layer for name, layer in layers if type(layer) in CONVERTIBLE_LAYERS
        }
        for name, layer in self.originals.items():
            model.set_submodule(name, convert_sync_batchnorm(layer))
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        for name, layer in self.originals.items():
            converted = model.get_submodule(name)
            layer.load_state_dict(converted.state_dict(keep_vars=True), assign=True)
            model.set_submodule(name, layer.train(converted.training))
        return model

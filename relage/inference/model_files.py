"""Conversion between an `AgeModel` and the files of a `model/` directory."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from relage.inference.model import AgeModel
from relage.inference.serialization import (
    BACKBONE,
    DETECTOR_KEY,
    WEIGHTS,
    SavedModel,
    write_description,
)
from relage.nets.backbone import Backbone
from relage.nets.weights import save_weights


def save_model(directory: Path, model: AgeModel, detector: bytes | None) -> None:
    """Write the weights and `model.json`. A frozen backbone's file must already be there."""
    state = {
        key: value for key, value in model.state_dict().items() if not key.startswith("prefix.")
    }
    if detector:
        state[DETECTOR_KEY] = torch.from_numpy(np.frombuffer(detector, np.uint8).copy())
    save_weights(state, directory / WEIGHTS)
    write_description(directory, model.spec)


def load_model(saved: SavedModel) -> AgeModel:
    """Build the model in evaluation mode, on the CPU."""
    file = saved.get_file(BACKBONE)
    model = AgeModel(
        saved.spec, Backbone.load(saved.spec.architecture, file.path if file else None)
    )
    prefix_state = model.prefix.state_dict(prefix="prefix.")
    model.load_state_dict(load_trained_state(saved.directory / WEIGHTS) | prefix_state)
    return model.eval()


def load_trained_state(weights: Path) -> dict[str, Tensor]:
    """Return the tensors of a weights file, without the detector."""
    return {name: tensor for name, tensor in load_file(weights).items() if name != DETECTOR_KEY}

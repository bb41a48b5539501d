"""An `AgeModel` in PyTorch, on any device."""

import numpy as np
import torch

from relage.hardware import Hardware
from relage.inference.model import AgeModel, AgeModelOutput
from relage.inference.serialization import SavedModel
from relage.inference.spec import ESTIMATES, Columns
from relage.nets.correction import PersonReferences
from relage.nets.inference_optimization import optimize_for_inference
from relage.transfers import upload_tensor


class TorchBackend:
    worker_count = 1  # torch divides a batch among the cores

    def __init__(self, saved: SavedModel, hardware: Hardware) -> None:
        self.hardware, self.batch_size = hardware, hardware.image_batch_size
        self.model = saved.load().to(hardware.get_device())
        optimize_for_inference(self.model.prefix, hardware.dtype)

    @torch.inference_mode()
    def run_model(self, crops: np.ndarray, is_only_batch: bool) -> Columns:
        """Return the outputs for uint8 `crops`."""
        pixels = upload_tensor(torch.from_numpy(crops), self.hardware.get_device())
        with self.hardware.autocast():
            columns = self.model.compute_columns(self.model.compute_prefix_outputs(pixels), pixels)
        return {name: values.cpu().numpy() for name, values in columns.items()}


@torch.inference_mode()
def correct_by_person(model: AgeModel, face: Columns, person: Columns) -> Columns:
    """Return the `ESTIMATES` of one face, given the outputs and the `age` of its references."""
    device = model.novelty.limit.device
    output = AgeModelOutput.from_columns({name: row[None] for name, row in face.items()}, device)
    known = (
        torch.tensor(person[name], device=device) for name in ("age", "estimate", "descriptors")
    )
    references = PersonReferences(*(values[None] for values in known))
    output = model.apply_references(output, references)
    return {name: getattr(output, name)[0].cpu().numpy() for name in ESTIMATES}

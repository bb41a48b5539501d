"""From aligned faces to their predictions, in batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import batched, chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from relage.faces.crop import Crop
from relage.inference.backend import Backend
from relage.inference.prediction import FacePrediction, select_status
from relage.inference.serialization import SavedModel
from relage.inference.spec import ESTIMATES, Columns
from relage.threads import map_in_threads

if TYPE_CHECKING:
    from relage.inference.model import AgeModel

DETAILS = ("embedding", "reference_ages", "reference_weights")


class PendingFace(NamedTuple):
    prediction: FacePrediction  # final only if there is no crop
    crop: Crop | None = None
    person: Columns | None = None  # the outputs and the `age` of the face's references


class EstimatedFace(NamedTuple):
    prediction: FacePrediction
    outputs: Columns  # this face's row; empty without a crop


class Estimator:
    """Runs a backend while its caller's threads detect the next faces. Thread-safe."""

    def __init__(self, saved: SavedModel, backend: Backend, is_aligned: bool) -> None:
        self.saved, self.backend, self._is_aligned = saved, backend, is_aligned

    @cached_property
    def model(self) -> AgeModel:
        """The PyTorch module. With ONNX Runtime, only references need it."""
        return getattr(self.backend, "model", None) or self.saved.load()

    def estimate_faces(
        self, faces: Iterable[PendingFace], details: bool = False
    ) -> Iterator[EstimatedFace]:
        """Yield the results in order, with a bounded number of batches in memory."""
        batches = batched(faces, self.backend.batch_size, strict=False)
        first_batches = list(islice(batches, 2))
        is_only_batch = len(first_batches) < 2
        complete = partial(self._complete_batch, details=details, is_only_batch=is_only_batch)
        yield from chain.from_iterable(
            map(complete, first_batches)
            if is_only_batch
            else map_in_threads(
                complete, chain(first_batches, batches), self.backend.worker_count, 2
            )
        )

    def _complete_batch(
        self, faces: Sequence[PendingFace], details: bool, is_only_batch: bool
    ) -> list[EstimatedFace]:
        crops = [face.crop.pixels for face in faces if face.crop]
        columns = self.backend.run_model(np.stack(crops), is_only_batch) if crops else {}
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return [
            self._complete_face(face, next(rows), details)
            if face.crop
            else EstimatedFace(face.prediction, {})
            for face in faces
        ]

    def _complete_face(self, face: PendingFace, outputs: Columns, details: bool) -> EstimatedFace:
        assert face.crop is not None
        if face.person:
            from relage.inference.torch_backend import correct_by_person

            outputs |= correct_by_person(self.model, outputs, face.person)
        omitted = () if self.saved.spec.level else ("lower", "upper")
        fields: dict[str, Any] = {n: float(outputs[n]) for n in ESTIMATES if n not in omitted}
        if details:
            fields |= {name: outputs[name].copy() for name in DETAILS if name in outputs}
        status = select_status(face.crop, outputs, self._is_aligned)
        return EstimatedFace(replace(face.prediction, status=status, **fields), outputs)

"""The Dataset, which loads a whole batch per index, since one array lookup beats collation."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from relage.age_labels import compute_plausible_bounds
from relage.data.batch import Batch, References
from relage.data.labels import SplitLabels
from relage.data.views import ViewSource


class ReferenceIndices(NamedTuple):
    initial_ages: np.ndarray  # [batch]
    samples: np.ndarray  # [batch, R], into the training split
    views: np.ndarray | None  # [batch, R, views]; None loads no reference inputs


class BatchIndices(NamedTuple):
    """What a sampler yields: all the random choices of one batch."""

    samples: np.ndarray  # [batch], into the split
    views: np.ndarray  # [batch, views], into the source's files
    references: ReferenceIndices | None
    loss_weight: float
    is_training: bool


class FaceDataset(Dataset[Batch]):
    """Maps `BatchIndices` to a `Batch` of one split.

    Args:
        source: The inputs of all splits.
        labels: This split.
        reference_labels: The split that reference indices refer to.
    """

    def __init__(
        self, source: ViewSource, labels: SplitLabels, reference_labels: SplitLabels
    ) -> None:
        self.source, self.labels, self.reference_labels = source, labels, reference_labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: BatchIndices) -> Batch:
        labels, samples = self.labels, index.samples
        batch = Batch(
            inputs=self._load_inputs(labels.rows[samples], index.views),
            ages=torch.from_numpy(labels.ages[samples]),
            age_stds=torch.from_numpy(labels.age_stds[samples]),
            subjects=torch.from_numpy(labels.subjects[samples]),
            attributes=_select_samples(labels.attributes, samples),
            numeric_attributes=_select_samples(labels.numeric_attributes, samples),
            references=self._load_references(index.references) if index.references else None,
            loss_weight=index.loss_weight,
            is_training=index.is_training,
        )
        if labels.age_bounds is not None:
            bounds = labels.age_bounds[samples]
            batch.age_bounds = torch.from_numpy(bounds)
            batch.plausible_bounds = torch.from_numpy(compute_plausible_bounds(bounds))
        return batch

    def _load_references(self, index: ReferenceIndices) -> References:
        rows = self.reference_labels.rows[index.samples]
        return References(
            initial_ages=torch.from_numpy(index.initial_ages),
            indices=torch.from_numpy(index.samples),
            ages=torch.from_numpy(self.reference_labels.ages[index.samples]),
            inputs=None if index.views is None else self._load_inputs(rows, index.views),
        )

    def _load_inputs(self, rows: np.ndarray, views: np.ndarray) -> Tensor:
        return self.source.load(rows.ravel(), views.reshape(-1, views.shape[-1]))


def _select_samples(columns: dict[str, np.ndarray], samples: np.ndarray) -> dict[str, Tensor]:
    return {name: torch.from_numpy(values[samples]) for name, values in columns.items()}

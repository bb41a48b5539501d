"""Sources of a network's inputs: cached features, or crops that are augmented on the device."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from relage.nets.augment import augment_batch, render_fixed_view, to_pixels
from relage.settings.training import AugmentSettings
from relage.threads import map_in_threads
from relage.transfers import get_free_memory, upload_tensor

VECTORS_PER_BATCH = 2048  # outside training
MAX_RESIDENT_FRACTION = 0.25  # of a GPU's free memory, which leaves the rest for activations
UPLOAD_BYTES = 2**26


type ArrayFiles = Path | Sequence[Path]  # the rows of several files follow each other


class ConcatenatedArray:
    """Memory-mapped `.npy` files, read as if they were concatenated along the first axis."""

    def __init__(self, files: ArrayFiles) -> None:
        paths = [files] if isinstance(files, Path) else files
        self.parts = [np.asarray(np.load(path, mmap_mode="r")) for path in paths]
        self.offsets = np.cumsum([0, *map(len, self.parts)])
        self.row_shape, self.dtype = self.parts[0].shape[1:], self.parts[0].dtype

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if len(self.parts) == 1:
            return self.parts[0][rows]
        loaded = np.empty((len(rows), *self.row_shape), self.dtype)
        for part, offset in zip(self.parts, self.offsets, strict=False):
            is_inside = (rows >= offset) & (rows < offset + len(part))
            loaded[is_inside] = part[rows[is_inside] - offset]
        return loaded


class ViewSource(ABC):
    """Loads several views of each face: random ones in training, and otherwise the fixed ones.

    Args:
        files: `.npy` files with a row per face.
        view_count: The number of views of a face that a network sees at once.
    """

    def __init__(self, files: Sequence[ArrayFiles], view_count: int) -> None:
        self.arrays = [ConcatenatedArray(view_files) for view_files in files]
        self.view_count = view_count
        self.resident: Tensor | None = None  # [files, faces, ...], on a GPU

    def keep_on_device(self, device: torch.device) -> None:
        """Copy all files to `device` if they fit, so that `load` reads nothing on the host."""
        if self.resident is not None and self.resident.device == device:
            return
        self.resident, first = None, self.arrays[0]
        row_count, example = int(first.offsets[-1]), torch.from_numpy(first[np.arange(1)])
        total_bytes = len(self.arrays) * row_count * example.nbytes
        if total_bytes > MAX_RESIDENT_FRACTION * get_free_memory(device):
            return
        shape, step = (
            (len(self.arrays), row_count, *first.row_shape),
            UPLOAD_BYTES // example.nbytes + 1,
        )
        self.resident = example.new_empty(shape, device=device)
        for array, target in zip(self.arrays, self.resident, strict=True):
            for start in range(0, row_count, step):
                rows = np.arange(start, min(start + step, row_count))
                target[start : start + step] = torch.from_numpy(array[rows])

    def choose_views(self, shape: tuple[int, ...], rng: np.random.Generator | None) -> np.ndarray:
        """Return file indices, `[*shape, views]`. Without `rng`, they are the first files."""
        indices = np.broadcast_to(np.arange(len(self.arrays)), (*shape, len(self.arrays)))
        return (rng.permuted(indices, axis=-1) if rng else indices)[..., : self.view_count]

    def load(self, rows: np.ndarray, views: np.ndarray) -> Tensor:
        """Read `rows`, `[batch]`, from the files that `views`, `[batch, views]`, selects."""
        if self.resident is not None:
            indices = torch.from_numpy(views * self.resident.shape[1] + rows[:, None])
            return self.resident.flatten(0, 1)[upload_tensor(indices, self.resident.device)]
        first_array = self.arrays[0]
        if len(self.arrays) == 1:  # one memory copy, where mixing files takes two
            return torch.from_numpy(first_array[rows][:, None])
        loaded = np.empty((*views.shape, *first_array.row_shape), first_array.dtype)
        for file_index, array in enumerate(self.arrays):
            samples, slots = np.nonzero(views == file_index)
            loaded[samples, slots] = array[rows[samples]]
        return torch.from_numpy(loaded)

    @abstractmethod
    def render(self, loaded: Tensor, is_training: bool) -> Tensor:
        """Convert the result of `load` to floats, `[batch, views, ...]`, on its device."""

    def iter_batches(
        self, rows: np.ndarray, device: torch.device, images_per_batch: int
    ) -> Iterator[tuple[slice, Tensor]]:
        """Yield the fixed views of `rows` in order, each batch with its slice of `rows`."""
        capacity = VECTORS_PER_BATCH if len(self.arrays[0].row_shape) == 1 else images_per_batch
        batch_size = max(1, capacity // self.view_count)
        spans = [slice(start, start + batch_size) for start in range(0, len(rows), batch_size)]

        def load_span(span: slice) -> Tensor:
            views = self.choose_views(rows[span].shape, None)
            return upload_tensor(self.load(rows[span], views), device)

        batches = map_in_threads(load_span, spans, thread_count=1, items_per_thread=2)
        for span, loaded in zip(spans, batches, strict=True):
            yield span, self.render(loaded, is_training=False)


class CachedViews(ViewSource):
    """One file of features or prefix outputs per view, with the fixed views first."""

    def render(self, loaded: Tensor, is_training: bool) -> Tensor:
        return loaded.float()


class AugmentedViews(ViewSource):
    """One file of aligned crops, `[faces, size, size, 3]`, whose views are computed per batch."""

    def __init__(
        self, crops: ArrayFiles, view_count: int, augmentation: AugmentSettings | None
    ) -> None:
        super().__init__([crops], view_count)
        self.augmentation = augmentation

    def render(self, loaded: Tensor, is_training: bool) -> Tensor:
        pixels = to_pixels(loaded[:, 0])
        views = [
            augment_batch(pixels, self.augmentation)
            if is_training and self.augmentation
            else render_fixed_view(pixels, view)
            for view in range(self.view_count)
        ]
        return torch.stack(views, dim=1) if len(views) > 1 else views[0][:, None]

"""A backbone applied to a face store: the cached files that a stage reads as its inputs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relage.cache.stage import CachedFile, StageCache
from relage.data.views import AugmentedViews, CachedViews, ViewSource
from relage.hardware import Hardware
from relage.pipeline.stages.backbone import BackboneArtifact
from relage.pipeline.stages.features import FEATURES, ExtractFeaturesStage, View
from relage.pipeline.stages.selection import SELECTED_CROPS, SelectCropsStage
from relage.settings.model import Tune
from relage.settings.training import AugmentSettings

MIN_SAMPLES_FOR_DISTRIBUTED = 2000  # one device encodes fewer in the time that ranks take to start
MAX_SUBSET_FRACTION = 0.7  # above it, all features are extracted, since other jobs can share those


@dataclass(frozen=True)
class InputFiles:
    files: list[CachedFile]
    view_count: int
    holds_crops: bool = False
    augmentation: AugmentSettings | None = None
    appended: tuple[list[CachedFile], ...] = ()  # the `files` of extra data sets, whose rows follow

    def open(self) -> ViewSource:
        paths = [
            [file.path for file in view] for view in zip(self.files, *self.appended, strict=True)
        ]
        if self.holds_crops:
            return AugmentedViews(paths[0], self.view_count, self.augmentation)
        return CachedViews(paths, self.view_count)


@dataclass(frozen=True, kw_only=True)
class FeatureStore:
    """Extracts features on demand. `view_count` views are fixed; augmented ones come on top."""

    cache: StageCache
    crops: CachedFile
    backbone: BackboneArtifact | None  # None for a saved model with tune=all
    tune: Tune
    hardware: Hardware
    augmentation: AugmentSettings | None = None
    augmented_view_count: int = 0

    @property
    def prefix_precision(self) -> str:
        if self.backbone is None:
            return self.hardware.precision
        return self.hardware.get_prefix_precision(self.backbone.architecture, self.tune)

    def describe_hardware(self) -> dict[str, Any]:
        """Return what `run.json` records."""
        return self.hardware.to_record() | {"precision": self.prefix_precision}

    def get_prefix_outputs(self, view_count: int, *, augmented: bool = False) -> InputFiles:
        """Return the inputs of the backbone's suffix."""
        if self.tune == "all":
            augmentation = self.augmentation if augmented else None
            return InputFiles([self.crops], view_count, True, augmentation)
        views = self._list_views(view_count, augmented)
        return InputFiles(
            [self._extract_features(self.crops, v, tune=self.tune) for v in views], view_count
        )

    def get_features(
        self, view_count: int, suffix_weights: CachedFile | None, *, augmented: bool = False
    ) -> InputFiles:
        """Return the outputs of the suffix, with `suffix_weights` or else its initial weights."""
        views = self._list_views(view_count, augmented)
        suffix = {"tune": self.tune, "applies_suffix": True, "suffix_weights": suffix_weights}
        if self.tune == 0 or (self.tune == "all" and suffix_weights is None):
            files = [self._extract_features(self.crops, view) for view in views]
        elif self.tune == "all":
            files = [self._extract_features(self.crops, view, **suffix) for view in views]
        else:
            prefix_outputs = self.get_prefix_outputs(view_count, augmented=augmented)
            files = [self._extract_features(file, None, **suffix) for file in prefix_outputs.files]
        return InputFiles(files, view_count)

    def select_rows(self, rows: np.ndarray) -> tuple[FeatureStore, np.ndarray]:
        """Return a store that has `rows`, and their indices in it, to avoid encoding the rest."""
        is_most = len(rows) > MAX_SUBSET_FRACTION * len(np.load(self.crops.path, mmap_mode="r"))
        if self.tune == "all" or is_most:
            return self, rows
        if self.cache.has_entry(self._make_stage(self.crops, View(0), tune=self.tune)):
            return self, rows
        distinct_rows, indices = np.unique(rows, return_inverse=True)
        crops = self.cache.get(SelectCropsStage(self.crops, distinct_rows))[SELECTED_CROPS]
        return replace(self, crops=crops), indices

    def _list_views(self, fixed_count: int, augmented: bool) -> list[View]:
        views = [View(index) for index in range(fixed_count)]
        for index in range(self.augmented_view_count if augmented else 0):
            assert self.augmentation is not None
            # With so few views, flipping every other one beats flipping at random.
            flip = float(self.augmentation.flip > 0 and index % 2 == 0)
            views.append(View(index, self.augmentation.model_copy(update={"flip": flip})))
        return views

    def _extract_features(
        self, source: CachedFile, view: View | None, **network: Any
    ) -> CachedFile:
        return self.cache.get(self._make_stage(source, view, **network))[FEATURES]

    def _make_stage(
        self, source: CachedFile, view: View | None, **network: Any
    ) -> ExtractFeaturesStage:
        assert self.backbone is not None
        hardware = self.hardware
        if len(np.load(source.path, mmap_mode="r")) < MIN_SAMPLES_FOR_DISTRIBUTED:
            hardware = replace(hardware, devices=1)
        return ExtractFeaturesStage(
            source=source,
            view=view,
            backbone=self.backbone,
            precision=self.prefix_precision if view else hardware.precision,
            hardware=hardware,
            **network,
        )

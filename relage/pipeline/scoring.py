"""A saved model on a data set: the steps that `evaluate` and `adapt` have in common."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from relage.cache.stage import StageCache
from relage.data.lineage import Exposure, Lineage, select_lineage_columns
from relage.data.records import DatasetIndex
from relage.faces.yunet import fetch_detector_weights
from relage.hardware import Hardware
from relage.inference.serialization import SavedModel
from relage.pipeline.adaptation import Adaptation, ScoredSamples
from relage.pipeline.calibrated_model import CalibratedModel
from relage.pipeline.manifest import Manifest, build_manifest
from relage.pipeline.predictions import build_prediction_table
from relage.pipeline.stages.feature_store import FeatureStore
from relage.pipeline.stages.model_artifacts import ModelArtifacts
from relage.pipeline.stages.predict import predict_rows
from relage.runs.lineage_file import read_lineage
from relage.settings.job import EvaluateSettings


@dataclass(frozen=True, kw_only=True)
class ScoringSetup:
    settings: EvaluateSettings
    saved: SavedModel
    model: ModelArtifacts
    lineage: Lineage
    manifest: Manifest
    store: FeatureStore

    def find_exposed(self) -> np.ndarray:
        """Return a mask of the manifest's samples that shaped the model or an ancestor."""
        return (
            self.lineage.find_exposure(self.manifest.samples, self.settings.data) != Exposure.NONE
        )

    def score_samples(self, samples: pd.DataFrame, *, keeps_descriptors: bool) -> ScoredSamples:
        """Predict manifest rows that have a `split` and a `fold`."""
        store, rows = self.store.select_rows(samples["row"].to_numpy())
        outputs = predict_rows(self.model, store, rows, keeps_descriptors=keeps_descriptors)
        return ScoredSamples(
            build_prediction_table(samples, self.manifest.attributes, outputs), outputs
        )

    def build_adapted_model(self, adaptation: Adaptation, samples: pd.DataFrame) -> CalibratedModel:
        """Return the model with `adaptation`, and with `samples` added to its lineage."""
        return CalibratedModel(
            artifacts=self.model.update_spec(
                age_range=adaptation.age_range, interval_center="estimate"
            ),
            correction=adaptation.correction,
            interval=adaptation.interval,
            level=self.settings.interval.level,
            detector=self.saved.read_detector_weights(),
            lineage=self.lineage.add_samples(select_lineage_columns(samples, self.settings.data)),
        )


def set_up_scoring(
    settings: EvaluateSettings, saved: SavedModel, index: DatasetIndex, cache: StageCache
) -> ScoringSetup:
    """Align the images of `index` as `saved` expects them."""
    hardware, data = Hardware.from_settings(settings.trainer), settings.data
    lineage, model = (
        read_lineage(saved.directory, saved.format_version),
        ModelArtifacts.from_saved(saved),
    )
    detector = (saved.read_detector_weights() or fetch_detector_weights()) if data.align else None
    manifest = build_manifest(cache, data, saved.spec.architecture.size, detector, index)
    store = FeatureStore(
        cache=cache,
        crops=manifest.crops,
        backbone=model.backbone,
        tune=saved.spec.tune,
        hardware=hardware,
    )
    return ScoringSetup(
        settings=settings, saved=saved, model=model, lineage=lineage, manifest=manifest, store=store
    )

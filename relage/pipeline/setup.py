"""Everything that precedes training: the initial model, the manifest and the splits."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from relage.cache.stage import StageCache
from relage.data.labels import make_split_labels
from relage.data.lineage import Lineage
from relage.data.splits import Fold, make_folds, require_training_split
from relage.errors import RelageError
from relage.faces.yunet import fetch_detector_weights
from relage.hardware import Hardware
from relage.inference.serialization import SavedModel
from relage.pipeline.cross_fitting import NO_FOLD, assign_folds, make_member_splits
from relage.pipeline.extra_data import ExtraDataset, build_extra_datasets, read_extra_datasets
from relage.pipeline.fold_context import FoldContext
from relage.pipeline.initial_model import InitialModel, make_initial_model
from relage.pipeline.manifest import Manifest, build_manifest, read_dataset
from relage.pipeline.stages.feature_store import FeatureStore
from relage.pipeline.validation import find_missing_attributes, validate_training
from relage.reporting.wandb_tracker import Tracker
from relage.runs.lineage_file import read_lineage
from relage.settings.job import TrainSettings
from relage.training.options import TrainerOptions


@dataclass(frozen=True, kw_only=True)
class TrainingSetup:
    settings: TrainSettings
    manifest: Manifest
    folds: list[Fold]
    extra_datasets: list[ExtraDataset]
    store: FeatureStore
    initial: InitialModel
    trainer_options: TrainerOptions
    detector: bytes | None
    lineage: Lineage  # of the `init_from` model
    exposures: np.ndarray  # of each sample to that model

    def get_fold_samples(self, fold_index: int) -> pd.DataFrame:
        return self.manifest.samples.assign(split=self.folds[fold_index].splits, fold=fold_index)

    def make_fold_context(
        self,
        fold_index: int,
        tracker: Tracker,
        split_names: Sequence[str] = ("train", "valid"),
        *,
        cross_fits: bool = True,
    ) -> FoldContext:
        samples, attributes = self.get_fold_samples(fold_index), self.manifest.attributes
        folds = (
            assign_folds(samples, self.settings) if cross_fits else np.full(len(samples), NO_FOLD)
        )
        omitting_folds = {
            name: folds[samples["split"] == name]
            for name in samples["split"][folds != NO_FOLD].unique()
        }
        if self.exposures.any():  # every member starts from weights that may have seen the sample
            omitting_folds.pop("train", None)
        crops = [self.store.crops, *(each.manifest.crops for each in self.extra_datasets)]
        offsets = np.cumsum([len(np.load(each.path, mmap_mode="r")) for each in crops]).tolist()
        return FoldContext(
            settings=self.settings,
            store=self.store,
            initial=self.initial,
            splits={name: make_split_labels(samples, name, attributes) for name in split_names},
            member_splits=make_member_splits(
                samples, folds, attributes, self.extra_datasets, offsets[:-1]
            ),
            omitting_folds=omitting_folds,
            extra_crops=crops[1:],
            trainer_options=self.trainer_options,
            tracker=tracker,
            label_prefix=f"fold{fold_index}/" if len(self.folds) > 1 else "",
        )


def set_up_training(
    settings: TrainSettings, cache: StageCache, log_directory: Path
) -> TrainingSetup:
    """The steps that can fail quickly come before the images are aligned."""
    hardware = Hardware.from_settings(settings.trainer)
    trainer_options = _make_trainer_options(settings, log_directory)
    validate_training(settings, trainer_options)
    dataset_index = read_dataset(settings.data)
    require_training_split((record.split for record in dataset_index.samples), settings.data)
    if missing := find_missing_attributes(settings, dataset_index):
        raise RelageError(
            f"The head needs the label column '{missing[0]}', which data={settings.data.name} "
            "does not have. Choose another head or head.attribute."
        )
    extra_indexes = read_extra_datasets(settings)
    detector = fetch_detector_weights() if settings.data.align else None
    saved, lineage = None, Lineage()
    if settings.init_from:
        saved = SavedModel.open(settings.init_from, settings.trust_code)
        lineage = read_lineage(saved.directory, saved.format_version)
    initial = make_initial_model(settings, saved, cache)
    manifest = build_manifest(cache, settings.data, settings.backbone.size, detector, dataset_index)
    exposures = lineage.find_exposure(manifest.samples, settings.data)
    cross_fits = settings.cross_fits and not exposures.any()
    return TrainingSetup(
        settings=settings,
        manifest=manifest,
        folds=make_folds(manifest.samples, settings.data, exposures, cross_fits=cross_fits),
        extra_datasets=build_extra_datasets(cache, settings, manifest, extra_indexes),
        store=FeatureStore(
            cache=cache,
            crops=manifest.crops,
            backbone=initial.artifacts.backbone,
            tune=settings.backbone.tune,
            hardware=hardware,
            augmentation=settings.augment,
            augmented_view_count=settings.stored_views,
        ),
        initial=initial,
        trainer_options=trainer_options,
        detector=detector,
        lineage=lineage,
        exposures=exposures,
    )


def _make_trainer_options(settings: TrainSettings, log_directory: Path) -> TrainerOptions:
    arguments = settings.trainer.arguments
    return TrainerOptions(
        arguments=arguments,
        compile=settings.trainer.compile,
        callbacks=list(settings.callbacks.values()),
        loggers=list(settings.logger.values()),
        log_directory=log_directory,
        nonce=secrets.token_hex() if settings.debug or "profiler" in arguments else None,
    )

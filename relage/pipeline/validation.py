"""Checks of a training config that would otherwise fail only after feature extraction."""

import torch

from relage.data.records import DatasetIndex
from relage.errors import RelageError, suggest_name
from relage.instantiate import (
    call_target,
    instantiate_subclass,
    resolve_subclass,
    resolve_target,
    validate_options,
)
from relage.nets.backbone import Backbone
from relage.nets.heads.base import AgePrior, Head
from relage.nets.pair import build_pair_network
from relage.settings.base import find_targets
from relage.settings.job import TrainSettings
from relage.tasks.bar import BarTask
from relage.tasks.dar import DarTask
from relage.tasks.dar_loss import DarLoss
from relage.training.callbacks import EPOCH_METRICS
from relage.training.options import TrainerOptions
from relage.training.trainer import check_trainer_options


def validate_training(settings: TrainSettings, options: TrainerOptions) -> None:
    """Raise `RelageError` for a wrong `_target_` or option. Only cheap objects are built."""
    for target in find_targets(settings.model_dump(exclude={"data"})):
        validate_options(target)
    if isinstance(resolve_target(settings.optimizer), type):  # its constructor checks the ranges
        call_target(settings.optimizer, [torch.zeros(1, 1, requires_grad=True)], lr=1e-3)
    if settings.bar.task:
        resolve_subclass(BarTask, settings.bar.task)
    resolve_subclass(DarTask, settings.dar.task)
    instantiate_subclass(DarLoss, settings.dar.loss)
    build_pair_network(settings.dar.net, feature_dim=1)
    if settings.backbone.drop_path and settings.backbone.tune != 0:
        Backbone.load(settings.backbone.get_architecture(), None, settings.backbone.drop_path)
    check_trainer_options(options)
    _check_monitored_names(settings)


def find_missing_attributes(settings: TrainSettings, dataset: DatasetIndex) -> list[str]:
    """Return the label columns that the configured head needs and `dataset` lacks."""
    head = instantiate_subclass(Head, settings.head, settings.bar.trunk.widths[-1], AgePrior())
    return [
        name
        for name in head.attributes
        if not any(sample.attributes.get(name) for sample in dataset.samples)
    ]


def _check_monitored_names(settings: TrainSettings) -> None:
    """Other names than the tasks' exist only if the user's code may log them."""
    targets = [settings.bar.task, settings.dar.task, *settings.callbacks.values()]
    names = [target["_target_"] for target in targets if target]
    if all(name.startswith(("relage.", "pytorch_lightning.")) for name in names):
        for key, callback in settings.callbacks.items():
            if (monitor := callback.get("monitor")) not in (None, "epoch", "step", *EPOCH_METRICS):
                raise RelageError(
                    f"callbacks.{key}.monitor={monitor} is not one of {', '.join(EPOCH_METRICS)}."
                    + suggest_name(str(monitor), EPOCH_METRICS)
                )

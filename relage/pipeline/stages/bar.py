"""One training phase of one baseline regressor."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from relage.data.datamodule import FaceDataModule
from relage.hashing import derive_seed
from relage.instantiate import resolve_subclass, validate_options
from relage.nets.heads.base import AgePrior
from relage.pipeline.stages.fit import FitStage
from relage.settings.base import Target
from relage.settings.model import RegressorSpec
from relage.tasks.bar import BarConfig, BarTask
from relage.tasks.uncertainty import UncertaintyTask

MIN_PRIOR_STD = 1.0  # years


@dataclass(frozen=True, kw_only=True)
class FitBarStage(FitStage):
    name = "bar"

    task: Target | None
    regressor: RegressorSpec
    mean_only: bool

    def instantiate_task(self, task_class: type[BarTask] | None) -> BarTask:
        ages = self.inputs.splits["train"].ages
        config = BarConfig(
            **self.inputs.get_task_config(),
            regressor=self.regressor,
            prior=AgePrior(float(ages.mean()), max(float(ages.std()), MIN_PRIOR_STD)),
            train_size=len(ages),
            has_votes=not np.isnan(self.inputs.splits["train"].age_stds).any(),
            mean_only=self.mean_only,
        )
        base = UncertaintyTask if self.regressor.uncertainty else BarTask
        options = {}
        if self.task and task_class in (None, BarTask, UncertaintyTask):
            task_class, options = resolve_subclass(BarTask, self.task), validate_options(self.task)
        if task_class is None or issubclass(base, task_class):
            task_class = base
        elif not issubclass(task_class, base):  # or the standard deviation would not be trained
            task_class = type(task_class.__name__, (task_class, base), {})
        task = task_class(config, **options)
        head, classes = task.model.net.head, self.inputs.splits["train"].attributes
        for name in set(head.attributes) & set(classes):
            head.check_class_count(name, int(classes[name].max()) + 1)
        return task

    def write_outputs(self, task: BarTask, datamodule: FaceDataModule, directory: Path) -> None:
        torch.manual_seed(derive_seed(self.inputs.seed, "noise"))
        task.model.net.sample_noise()
        super().write_outputs(task, datamodule, directory)

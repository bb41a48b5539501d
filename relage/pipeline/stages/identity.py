"""Training the face embedding that retrieval uses."""

from dataclasses import dataclass

from relage.pipeline.stages.fit import FitStage
from relage.settings.training import IdentitySettings
from relage.tasks.identity import IdentityConfig, IdentityTask


@dataclass(frozen=True, kw_only=True)
class FitIdentityStage(FitStage):
    name = "identity"

    settings: IdentitySettings

    def instantiate_task(self, task_class: type[IdentityTask] | None) -> IdentityTask:
        config = IdentityConfig(
            **self.inputs.get_task_config(),
            embedding_dim=self.settings.width,
            subject_count=int(self.inputs.splits["train"].subjects.max()) + 1,
            scale=self.settings.scale,
            margin=self.settings.margin,
        )
        return (task_class or IdentityTask)(config)

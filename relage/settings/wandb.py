"""Settings of W&B logging."""

from typing import Annotated, Literal

from pydantic import Field

from relage.settings.base import BaseSettings

MAX_GROUP_LENGTH = 128


class WandbSettings(BaseSettings):
    """The `wandb` section, which `conf/job.yaml` explains."""

    mode: Literal["offline", "online", "disabled"]
    project: str
    entity: str | None
    # These have defaults, since the `config.yaml` of a format 1 run lacks them.
    name: str | None = None
    group: Annotated[str, Field(max_length=MAX_GROUP_LENGTH)] | None = None
    tags: list[Annotated[str, Field(min_length=1, max_length=64)]] = Field([])  # W&B's limits
    notes: str | None = None
    log_model: bool = False
    log_predictions: bool = False

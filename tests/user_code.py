"""Callbacks and tasks as a user would write them. Ranks are spawned, so they import this module."""

import os
from pathlib import Path

from pytorch_lightning import Callback


class RecordStages(Callback):
    """Appends a line to `path` for each rank of each trained stage."""

    def __init__(self, path):
        self.path = Path(path)

    def on_train_end(self, trainer, pl_module):
        fields = type(pl_module).__name__, trainer.global_rank, trainer.global_step, os.getpid()
        with self.path.open("a") as file:
            print(*fields, file=file)

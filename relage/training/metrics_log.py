"""A stage's logged metrics, in a file that other processes can read while it grows."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

METRICS_LOG = "metrics.jsonl"


class JsonLinesLogger(Logger):
    """Appends one JSON object per logging call.

    Args:
        path: The log file, which lies in the cache.
        save_dir: Where Lightning's callbacks write by default, which must be outside the cache.
    """

    def __init__(self, path: Path, save_dir: Path) -> None:
        super().__init__()
        self.path, self._save_dir = path, save_dir
        path.touch()

    name = version = ""
    save_dir = property(lambda self: str(self._save_dir))

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        with self.path.open("a") as file:
            file.write("\n" + json.dumps({**metrics, "step": step}))  # ends any torn line

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The run's `config.yaml` has them."""


def read_metrics_log(path: Path) -> list[dict[str, float]]:
    """Return the rows in order. A row that a resumed stage logged again appears only once."""
    rows = {}
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError):  # empty, torn by a crash, or still being written
            row = json.loads(line)
            rows[row["step"], *row] = row
    return list(rows.values())

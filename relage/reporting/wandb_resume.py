"""What a restarted job needs in order to continue its W&B run."""

import json
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

from relage.atomic_io import atomic_write
from relage.hashing import hash_bytes

RESUME_FILE = Path("wandb", "relage-resume.json")  # exists while the job is unfinished


class ResumeState:
    """The state of an unfinished attempt in `directory` with the same `config`, or a new one.

    Attributes:
        run_id: The id of the W&B run.
        row_counts: The rows logged so far, by stage. An offline run can't ask W&B for them.
    """

    def __init__(self, directory: Path, config: dict[str, Any]) -> None:
        job_config = {key: value for key, value in config.items() if key != "overwrite"}
        self._digest = hash_bytes(json.dumps(job_config, sort_keys=True, default=str).encode())
        self._file = directory / RESUME_FILE
        self.run_id = secrets.token_hex(8)
        self.row_counts: dict[str, int] = {}
        with suppress(OSError, ValueError, KeyError):
            self.run_id, self.row_counts = json.loads(self._file.read_bytes())[self._digest]
        self._write_file()

    def save_row_count(self, stage: str, row_count: int) -> None:
        """Record that the run has the first `row_count` rows of `stage`."""
        self.row_counts[stage] = row_count
        self._write_file()

    def _write_file(self) -> None:
        with atomic_write(self._file) as temp_path:
            temp_path.write_text(json.dumps({self._digest: [self.run_id, self.row_counts]}))

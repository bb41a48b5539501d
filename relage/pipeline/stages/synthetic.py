"""The `synthetic` data set, rendered into the cache and read as a label table."""

from dataclasses import dataclass
from pathlib import Path

from relage.cache.stage import Stage, StageCache
from relage.data.readers import label_file
from relage.data.records import DatasetIndex
from relage.data.synthetic import generate_dataset
from relage.errors import RelageError

MAX_SAMPLE_COUNT = 1_000_000


@dataclass(frozen=True)
class GenerateSyntheticDataStage(Stage):
    """Writes `count` images and their `labels.csv`."""

    name = "synthetic"

    count: int

    def build(self, directory: Path) -> None:
        generate_dataset(directory, self.count)


def read(faces: int) -> DatasetIndex:
    """Index a synthetic data set of `faces` images."""
    if not isinstance(faces, int) or not 1 <= faces <= MAX_SAMPLE_COUNT:
        raise RelageError(
            f"data.faces must be an integer from 1 to {MAX_SAMPLE_COUNT:,}, got {faces}."
        )
    # The cache is not closed, so its lock prevents pruning until the process exits.
    outputs = StageCache().get(GenerateSyntheticDataStage(faces))
    return label_file.read(str(outputs["labels.csv"].path), {})

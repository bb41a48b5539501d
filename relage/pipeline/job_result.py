"""What a job returns to be written into its run directory."""

from dataclasses import dataclass

import pandas as pd

from relage.columns import list_range_columns
from relage.data.records import SkippedFile
from relage.pipeline.calibrated_model import CalibratedModel
from relage.reporting.gallery import GalleryExample
from relage.runs.layout import RunRecord

SPLIT_COLUMNS = [
    "path",
    "split",
    "fold",
    "age",
    "age_std",
    "subject",
    "group",
    "fingerprint",
    "content_hash",
]
INCOMPLETE_LINEAGE_NOTE = (
    "The source model, or an ancestor, has format 1 and came without its run directory. "
    "Samples that it was trained on can't be recognized, and may have been scored."
)


def build_split_table(samples: pd.DataFrame, attributes: list[str]) -> pd.DataFrame:
    """Return the content of `splits.csv`, given manifest rows with a `split` and a `fold`."""
    return samples[[*SPLIT_COLUMNS, *list_range_columns(samples), *attributes]]


@dataclass(frozen=True, kw_only=True)
class JobResult:
    """The tables, record and model of a `train` or `evaluate` job."""

    predictions: pd.DataFrame
    splits: pd.DataFrame
    skipped: list[SkippedFile]
    record: RunRecord
    gallery_examples: list[GalleryExample]
    model: CalibratedModel | None

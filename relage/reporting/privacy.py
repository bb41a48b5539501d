"""The rules that keep individuals out of reports.

A subject is a cluster in the `group` column: one person's samples and their duplicates.
"""

import re

import pandas as pd

from relage.reporting.redaction import is_path

MIN_SUBJECT_COUNT = 8  # in a table row or a chart bin

# A column whose name consists only of these words identifies people: `first_name`, `PatientID`.
IDENTIFIER_COLUMN = re.compile(
    r"(label:)?(name|id|first|last|full|given|family|middle|nick|sur|real|display|person|subject"
    r"|identity|patient|participant|user|customer|employee|student|celebrity|actor|author|owner"
    r"|photographer|annotator|e-?mail|phone|address|file|path|dir|directory|folder|[\W\d_]|s\b)+",
    re.IGNORECASE,
)
ALTERNATIVES = re.compile(r"[A-Za-z' -]+(/[A-Za-z' -]+)+|[\d/]+")  # Hispanic/Latino, N/A, 1/60


def is_shareable(subject_counts: pd.Series) -> pd.Series:
    """Return which groups are large enough to show, given the number of subjects in each."""
    return subject_counts >= MIN_SUBJECT_COUNT


def select_shareable_samples(samples: pd.DataFrame, *bins: pd.Series) -> pd.DataFrame:
    """Return the samples whose combination of `bins` values has enough subjects to show."""
    return samples[is_shareable(samples["group"].groupby(list(bins)).transform("nunique"))]


def select_shareable_attributes(samples: pd.DataFrame, attributes: list[str]) -> list[str]:
    """Return the `attributes` whose column in `samples` holds neither identifiers nor paths."""
    return [
        name
        for name in attributes
        if not IDENTIFIER_COLUMN.fullmatch(name) and not _contains_path(samples, name)
    ]


def _contains_path(samples: pd.DataFrame, column: str) -> bool:
    examples = samples.dropna(subset=column).drop_duplicates(column)
    return any(
        is_path(value) and (value in image_path or not ALTERNATIVES.fullmatch(value))
        for value, image_path in zip(examples[column].map(str), examples["path"], strict=True)
    )

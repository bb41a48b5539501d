"""Which images and subjects shaped a model or its ancestors, as hashes without names."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
import pandas as pd

from relage.constants import SPLITS
from relage.data.duplicates import has_duplicate_in, has_face_match_in
from relage.hashing import hash_bytes
from relage.settings.data import DataSettings


class Exposure(IntEnum):
    """The strongest influence that a sample had on a model."""

    NONE = 0
    CALIBRATION = 1  # only the interval
    VALID = 2  # the choice of epoch and of DAR rounds
    TRAIN = 3


@dataclass(frozen=True)
class Lineage:
    """Sets of hex strings, by hash column and exposure.

    The columns are `content_hash`, `face_hash`, `subject_hash`, and `fingerprint`, which only
    ancestors of format 1 contribute. A pretrained model has only `split_hash`, which names a whole
    official split of a data set.
    """

    hashes: Mapping[tuple[str, Exposure], frozenset[str]] = field(default_factory=dict)
    is_complete: bool = True  # False if an ancestor of format 1 came without its run directory

    def add_samples(self, samples: pd.DataFrame) -> Lineage:
        """Return a lineage that includes `samples`: a `split` column and any hash columns."""
        hashes = dict(self.hashes)
        for split, rows in samples.groupby("split"):
            if exposure := Exposure.__members__.get(str(split).upper()):
                for column, values in rows.drop(columns="split").items():
                    key = str(column), exposure
                    hashes[key] = hashes.get(key, frozenset()) | set(values.dropna())
        return Lineage(hashes, self.is_complete)

    def list_perceptual_hashes(self) -> set[str]:
        sets = (each for (column, _), each in self.hashes.items() if column in PERCEPTUAL_MATCHERS)
        return set().union(*sets)

    def find_exposure(self, samples: pd.DataFrame, data: DataSettings) -> np.ndarray:
        """Return the `Exposure` of each manifest row, which its whole cluster has in common.

        Under `data.protocol=random`, only the same image or a duplicate of it counts.
        """
        columns = samples.assign(subject_hash=hash_subjects(samples["subject"], data))
        split_hashes = {name: hash_split(data.reader["_target_"], name) for name in SPLITS}
        columns["split_hash"] = samples["split"].map(split_hashes)
        exposures = np.zeros(len(samples), np.int64)
        for (column, exposure), known in self.hashes.items():
            if known and (column != "subject_hash" or data.protocol == "subject"):
                match = PERCEPTUAL_MATCHERS.get(column, pd.Series.isin)
                is_known = np.asarray(match(columns[column], sorted(known)))
                exposures = np.maximum(exposures, is_known * exposure)
        clusters = samples[data.cluster_column].to_numpy()
        return pd.Series(exposures).groupby(clusters).transform("max").to_numpy()


PERCEPTUAL_MATCHERS = {"face_hash": has_face_match_in, "fingerprint": has_duplicate_in}


def select_lineage_columns(samples: pd.DataFrame, data: DataSettings) -> pd.DataFrame:
    """Return what `Lineage.add_samples` records of manifest rows that have a `split`."""
    subject_hashes = hash_subjects(samples["subject"], data)
    return samples[["split", "content_hash", "face_hash"]].assign(subject_hash=subject_hashes)


def hash_split(reader: str, split: str) -> str:
    return hash_bytes(f"{reader}\0{split}".encode())


def hash_subjects(subjects: pd.Series, data: DataSettings) -> pd.Series:
    """Hash each subject within its namespace. A missing subject stays missing."""
    hashes = {
        subject: hash_subject(subject, data.reader["_target_"], data.subject_namespace)
        for subject in subjects.dropna().unique()
    }
    return subjects.map(hashes)


def hash_subject(subject: object, reader: str, namespace: str | None = None) -> str:
    """An identifier with a digit is local to its reader. A name is the same in every data set."""
    text = str(subject).casefold()
    text = f"{reader}\0{text}" if re.search(r"\d", text) else re.sub(r"[\W_]", "", text)
    content = f"{namespace or ''}\0{text}".encode(errors="surrogateescape")
    return hashlib.blake2b(content, digest_size=16).hexdigest()

"""The age bands that every table uses."""

from itertools import pairwise

import numpy as np
import pandas as pd

from relage.age_labels import format_age_range, get_age_bounds
from relage.constants import BAND_STARTS

BAND_NAMES = [f"{start}–{stop - 1}" for start, stop in pairwise(BAND_STARTS)] + [
    f"{BAND_STARTS[-1]}+"
]


def assign_age_bands(samples: pd.DataFrame) -> pd.Series:
    """Return each sample's categorical band. An age range is a band of its own."""
    bands = pd.cut(samples["age"], [*BAND_STARTS, np.inf], right=False, labels=BAND_NAMES)
    if (is_range := samples["age"].isna()).any():
        ranges, indices = np.unique(get_age_bounds(samples[is_range]), axis=0, return_inverse=True)
        names = [format_age_range(*bounds) for bounds in ranges]
        starts = dict(zip([*BAND_NAMES, *names], [*BAND_STARTS, *ranges[:, 0]], strict=True))
        bands = bands.cat.set_categories(sorted(starts, key=starts.__getitem__), ordered=True)
        bands[is_range] = np.array(names)[indices]
    return bands.rename("age band")

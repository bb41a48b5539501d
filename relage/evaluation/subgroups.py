"""Demographic subgroups of samples, by age band and by attribute."""

from itertools import combinations, pairwise

import numpy as np
import pandas as pd

from relage.evaluation.bands import assign_age_bands

CROSSED_GROUPINGS = ("age band", "gender", "ethnicity")
MAX_CATEGORY_COUNT = 30
BLANK = "(blank)"


def build_subgroups(samples: pd.DataFrame, attributes: list[str]) -> dict[str, pd.Series]:
    """Return each sample's categorical subgroup, by name of the grouping.

    The groupings are the age band, each attribute, and the crossings of `CROSSED_GROUPINGS`. An
    attribute with more than `MAX_CATEGORY_COUNT` values is cut at its quartiles if it is numeric,
    and is otherwise treated as free text and ignored.
    """
    groupings = {"age band": assign_age_bands(samples)}
    for name in attributes:
        numbers = pd.to_numeric(samples[name], errors="coerce")
        if samples[name].nunique() <= MAX_CATEGORY_COUNT:
            groupings[name] = samples[name].fillna(BLANK).astype("category")
        elif np.isfinite(numbers).sum() == samples[name].count():
            groupings[name] = _assign_quartiles(numbers, samples["group"])
    present = [name for name in CROSSED_GROUPINGS if name in groupings]
    for names in [*combinations(present, 2), *combinations(present, 3)]:
        crossed = pd.MultiIndex.from_arrays([groupings[name] for name in names])
        order = [" · ".join(parts) for parts in crossed.unique().sort_values()]
        labels = pd.Categorical(crossed.map(" · ".join), order)
        groupings[" × ".join(names)] = pd.Series(labels, samples.index)
    return groupings


def _assign_quartiles(numbers: pd.Series, cluster_ids: pd.Series) -> pd.Series:
    """Cut at the quartiles over subjects. No label has the minimum or maximum: one person's."""
    edges = numbers.groupby(cluster_ids).mean().quantile([0.25, 0.5, 0.75]).unique()
    inner_labels = [f"{low:.10g} to {high:.10g}" for low, high in pairwise(edges)]
    labels = [f"up to {edges[0]:.10g}", *inner_labels, f"over {edges[-1]:.10g}"]
    quartiles = pd.cut(numbers, [-np.inf, *edges, np.inf], labels=labels)
    return quartiles.cat.add_categories(BLANK).fillna(BLANK)

"""The reference protocols: test predictions with random references, and with the controls.

A trial is a table with one row per query, for one method, number of references and draw. A
query's label is never among its references, and neither is that of a duplicate of it.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from relage.age_labels import compute_errors, compute_nominal_ages
from relage.cache.stage import StageCache
from relage.console import show_progress
from relage.constants import MAX_AGE
from relage.data.splits import sample_groups
from relage.evaluation.calibration import compute_widths, is_covered
from relage.hashing import derive_seed
from relage.inference.model import AgeModel, AgeModelOutput
from relage.nets.age_range import AgeRange
from relage.nets.correction import PersonReferences
from relage.pipeline.adaptation import ScoredSamples, fit_adaptation
from relage.pipeline.new_head import predict_with_new_head
from relage.settings.job import JobSettings

MAX_REFERENCES_PER_BATCH = 8192  # bounds the memory of the descriptors


def run_person_trials(
    model: AgeModel, test: ScoredSamples, duplicate_ids: pd.Series, settings: JobSettings
) -> Iterator[pd.DataFrame]:
    """Give each query images of its subject at other exact ages, and images of other subjects.

    Args:
        duplicate_ids: By the index of `test.predictions`.
    """
    if not settings.references.person:
        return
    rows = test.predictions
    ages, clusters = rows["age"].to_numpy(), rows["group"].to_numpy()
    duplicates, is_exact = duplicate_ids[rows.index].to_numpy(), ~np.isnan(ages)
    candidates = {}
    for members in rows.groupby("subject").indices.values():
        members = members[is_exact[members]]
        for query in members:
            is_other = (ages[members] != ages[query]) & (duplicates[members] != duplicates[query])
            candidates[query] = members[is_other]
    for count in settings.references.person:
        queries = np.array([query for query in candidates if len(candidates[query]) >= count], int)
        if not len(queries):
            continue
        baseline = _compare_with_references(model, test, queries, np.empty((len(queries), 0), int))
        for draw in range(settings.references.draws):
            rng = np.random.default_rng(derive_seed(settings.data.split_seed, count, draw))
            references = np.stack([rng.permutation(candidates[q])[:count] for q in queries])
            errors = (ages - rows["estimate"].to_numpy())[references].mean(1)
            methods = {
                "references": _compare_with_references(model, test, queries, references),
                "none": baseline,
                "constant offset": _shift_estimates(rows.iloc[queries], errors),
            }
            # The references of a query of another subject, which are equally many and consistent.
            donors = _sample_other_clusters(clusters[queries], rng)
            if donors is not None:
                methods["other people"] = _compare_with_references(
                    model, test, queries, references[donors]
                )
            for method, predictions in methods.items():
                yield _make_trial(predictions, model.spec.age_range, "person", count, draw, method)


def run_population_trials(
    model: AgeModel, test: ScoredSamples, settings: JobSettings, cache: StageCache
) -> Iterator[pd.DataFrame]:
    """Adapt to references from a random half of the subjects, and query the other half."""
    counts, draw_count = settings.references.population, settings.references.draws
    clusters = test.predictions["group"].to_numpy()
    for count in counts:
        with show_progress(f"Adapting to {count:,} references", draw_count) as advance:
            for draw in range(draw_count):
                rng = np.random.default_rng(derive_seed(settings.data.split_seed, draw))
                in_pool = sample_groups(clusters, max(len(clusters) / 2, count), rng)
                if in_pool.all():
                    continue
                references = test.select_rows(rng.permutation(np.flatnonzero(in_pool))[:count])
                queries = test.select_rows(np.flatnonzero(~in_pool))
                adaptation = fit_adaptation(model, references, settings.interval, corrects=True)
                adapted, known = adaptation.update_predictions(queries), references.predictions
                yield _make_trial(
                    adapted, adaptation.age_range, "population", count, draw, "references"
                )

                rows, offset = (
                    queries.predictions,
                    (compute_nominal_ages(known) - known["estimate"]).mean(),
                )
                new_estimates = predict_with_new_head(references, queries, draw, cache)
                controls = {
                    "none": rows,
                    "constant offset": _shift_estimates(rows, offset),
                    "new head": _shift_estimates(rows, new_estimates - rows["estimate"]),
                }
                for method, predictions in controls.items():
                    yield _make_trial(
                        predictions, model.spec.age_range, "population", count, draw, method
                    )
                advance(1)


def _compare_with_references(
    model: AgeModel, test: ScoredSamples, queries: np.ndarray, references: np.ndarray
) -> pd.DataFrame:
    """`queries`, `[count]`, and `references`, `[count, R]`, are indices into `test`."""
    output = AgeModelOutput.from_columns(test.outputs)
    ages = torch.tensor(test.predictions["age"].to_numpy(np.float32))
    batch_size, parts = MAX_REFERENCES_PER_BATCH // (references.shape[1] + 1), []
    for batch, known in zip(
        *(torch.tensor(x).split(batch_size) for x in (queries, references)), strict=True
    ):
        person = PersonReferences(ages[known], output.estimate[known], output.descriptors[known])
        result = model.apply_references(output.select_rows(batch), person)
        parts.append(torch.stack([result.estimate, result.lower, result.upper]))
    estimate, lower, upper = torch.cat(parts, dim=1).double().numpy()
    return test.predictions.iloc[queries].assign(estimate=estimate, lower=lower, upper=upper)


def _sample_other_clusters(clusters: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """Return a random index of another cluster for each element, or None if there is only one."""
    order = clusters.argsort(kind="stable")
    starts, stops = (clusters[order].searchsorted(clusters, side) for side in ("left", "right"))
    if not (other_counts := len(clusters) - (stops - starts)).all():
        return None
    return order[(stops + rng.integers(other_counts)) % len(clusters)]


def _shift_estimates(predictions: pd.DataFrame, shifts: np.ndarray | float) -> pd.DataFrame:
    estimates = (predictions["estimate"] + shifts).clip(0, MAX_AGE)
    return predictions.assign(estimate=estimates, lower=np.nan, upper=np.nan)


def _make_trial(
    predictions: pd.DataFrame,
    age_range: AgeRange | None,
    protocol: str,
    count: int,
    draw: int,
    method: str,
) -> pd.DataFrame:
    scores = {
        "group": predictions["group"],
        "error": compute_errors(predictions).abs(),
        "coverage": is_covered(predictions),
        "width": compute_widths(predictions, age_range),
    }
    trial = pd.DataFrame(scores).rename_axis("sample").reset_index()
    return trial.assign(protocol=protocol, reference_count=count, draw=draw, method=method)

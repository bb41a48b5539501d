from math import exp, log, pi, sqrt

import numpy as np
import pandas as pd
import pytest

from relage.evaluation.age_checks import compute_age_checks
from relage.evaluation.bias import TOO_SMALL, compute_bias_table
from relage.evaluation.bootstrap import bootstrap_mean
from relage.evaluation.comparison import compare_paired_errors
from relage.evaluation.metrics import compute_metrics


def make_table(ages, estimates, **columns):
    defaults = {"split": "test", "fold": 0, "bar_estimate": estimates}
    defaults |= dict.fromkeys(["path", "group"], range(len(ages)))
    defaults |= dict.fromkeys(["lower", "upper", "age_std", "widened"], np.nan)
    defaults |= {"aleatoric_var": 3.0, "epistemic_var": 1.0}
    return pd.DataFrame({"age": ages, "estimate": estimates} | defaults | columns)


def test_metrics_match_closed_form_values():
    predictions = make_table([20, 40], [20.0, 46.0], lower=[18, 41], upper=[22, 51], age_std=[1, 3])
    metrics = compute_metrics(predictions)
    expected = {
        "mae": 3,
        "rmse": sqrt(18),
        "r2": 1 - 36 / 200,
        "cs5": 0.5,
        "coverage": 0.5,
        "width": 7,
        "nll": log(2 * sqrt(2 * pi)) + 3**2 / 2 / 2,
        "crps": 2 * (0.233695 + 2.436575) / 2,  # of a standard normal at 0 and at 3, times σ
        "epsilon_error": (1 - exp(-2)) / 2,
    }
    assert {name: metrics[f"test/{name}"] for name in expected} == pytest.approx(expected, 1e-5)


def test_open_interval_end_counts_up_to_the_age_range():
    ages = [10, 40, 90]
    predictions = make_table(ages, [24.0, 40, 70], lower=[0, 35, 65], upper=[30, 45, 125])
    metrics = compute_metrics(predictions, age_range=(21, 80))
    assert metrics["test/width"] == pytest.approx((9 + 10 + 15) / 3)
    assert (metrics["test/open_fraction"], metrics["test/coverage"]) == pytest.approx((2 / 3, 1))


def test_overlapping_test_folds_are_averaged():
    paths = [0, 1, 2, 2]
    predictions = make_table(
        [30] * 4, [31.0, 31, 31, 35], path=paths, group=paths, fold=[0, 0, 0, 1]
    )
    expected = {
        "fold0/test/mae": 1,
        "fold1/test/mae": 5,
        "fold0/test/count": 3,
        "test/mae": 3,
        "test/mae_fold_std": sqrt(8),
        "test/count": 3,
    }
    metrics = compute_metrics(predictions)
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_disjoint_test_folds_are_pooled_and_repeated_valid_samples_count_once():
    test = make_table([30] * 4, [31.0, 31, 31, 35], fold=[0, 0, 0, 1])
    valid = make_table([30] * 3, [31.0, 31, 35], split="valid", path=[8, 9, 9], fold=[0, 0, 1])
    metrics = compute_metrics(pd.concat([test, valid], ignore_index=True))
    assert (metrics["test/mae"], metrics["test/count"]) == (2, 4)
    assert (metrics["valid/mae"], metrics["valid/count"]) == (3, 2)
    assert not [name for name in metrics if "fold" in name]


def test_age_checks_match_manual_counts():
    ages, estimates = [15, 16, 17, 17, 19, 30], [14.0, 19.0, 26.0, 17.0, 22.0, 33.0]
    checks = compute_age_checks(make_table(ages, estimates, lower=np.array(estimates) - 5), 18)
    checks = checks.set_index(["passes if", "error"])
    assert checks.loc["estimate ≥ 18"][["count", "of"]].to_numpy().tolist() == [[2, 4], [0, 2]]
    assert checks.loc["estimate ≥ 25"]["count"].tolist() == [1, 1]
    assert checks.loc["lower bound ≥ 18"]["count"].tolist() == [1, 1]
    assert checks.loc["estimate ≥ 18", "older, challenged"]["high %"] == pytest.approx(84.19, 1e-3)


def test_bootstrap_resamples_clusters():
    values, indices = np.repeat(np.random.default_rng(0).normal(size=100), 9), np.arange(900)
    by_sample, by_cluster = bootstrap_mean(values, indices), bootstrap_mean(values, indices // 9)
    assert by_cluster.standard_error == pytest.approx(3 * by_sample.standard_error, rel=0.1)


def simulate_findings(seed, bias):
    """A subject's errors are correlated, so a test over samples would give false positives."""
    rng = np.random.default_rng(seed)
    subjects = np.repeat(np.arange(200), 4)
    sites, ages = np.where(subjects < 3, "c", np.where(subjects % 2, "a", "b")), subjects % 50 + 10
    errors = rng.normal(0, 3, 200)[subjects] + rng.normal(0, 1, 800) + bias * (sites == "a")
    test = make_table(ages, ages + errors, group=subjects, site=sites)
    return compute_bias_table(test, test[:0], ["site"], 30).set_index("group")["finding"]


def test_injected_bias_is_detected():
    findings = simulate_findings(0, bias=2.5)
    assert "overestimated" in findings["a"]
    assert (findings["b"], findings["c"]) == ("", TOO_SMALL)


def test_false_positive_rate_of_bias_findings_is_controlled():
    findings = (set(simulate_findings(seed, bias=0)) - {"", TOO_SMALL} for seed in range(20))
    assert sum(map(bool, findings)) <= 2  # the significance level allows 1 in 20


def test_verdict_includes_variance_between_seeds():
    rng, cluster_ids = np.random.default_rng(0), np.arange(2000)

    def get_verdict(*seed_means):
        differences = rng.normal(0, 1, (len(seed_means), 2000)) + np.c_[[*seed_means]]
        return compare_paired_errors(differences, cluster_ids).verdict

    assert get_verdict(-0.3, -0.3, -0.3) == "better"
    assert get_verdict(0.3, 0.3, 0.3) == "worse"
    assert get_verdict(-1.2, 0.4, -0.1) == "inconclusive"
    assert get_verdict(-0.3).startswith("inconclusive")

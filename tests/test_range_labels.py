"""Labels that are age ranges: parsing, learning, calibration, metrics and reports."""

import re
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from fake_runs import get_report_text, get_table, make_predictions, write_fake_run
from scipy.stats import norm
from support import make_csv_overrides, read_metrics, read_predictions, run_training

from relage import RelageError
from relage.data.audit import find_problems
from relage.data.batch import Batch
from relage.data.readers import fairface, label_file
from relage.data.sampler import compute_sampling_weights
from relage.evaluation.age_checks import compute_age_checks
from relage.evaluation.metrics import compute_metrics
from relage.nets.age_range import compute_age_range
from relage.nets.censoring import compute_range_nll
from relage.nets.conformal import select_worst_case_ages
from relage.nets.heads.base import AgePrior, Estimate, Head
from relage.nets.heads.dldl import LabelDistribution
from relage.pipeline.predictions import apply_interval, fit_interval
from relage.reporting.sweep_report import write_sweep_report
from relage.settings.job import IntervalSettings
from relage.tasks.imputation import impute_ages
from relage.tasks.uncertainty import compute_std_loss


def read_ages(tmp_path, text, **columns):
    (tmp_path / "labels.csv").write_text(text)
    return [record.age for record in label_file.read(str(tmp_path / "labels.csv"), columns).samples]


def convert_to_decades(samples):
    starts = samples["age"] // 10 * 10
    return samples.assign(age=np.nan, age_min=starts, age_max=starts + 9)


def make_batch(bounds, is_training):
    labels = {"ages": bounds.mean(1), "age_bounds": bounds, "plausible_bounds": bounds}
    return Batch(inputs=None, age_stds=None, subjects=None, is_training=is_training, **labels)


def test_range_notations_are_parsed(tmp_path):
    expected = {"20-29": (20, 29), "3 – 9": (3, 9), "4 to 6": (4, 6), "(25, 32)": (25, 32)}
    expected |= {"60+": (60, 125), "More than 70": (70, 125), "<18": (0, 17), "5-5": 5, "2,5": 2.5}
    text = "path;age\n" + "".join(f"a.jpg;{cell}\n" for cell in expected)
    assert read_ages(tmp_path, text) == list(expected.values())


@pytest.mark.parametrize(
    ("header", "columns"),
    [("min_age,max_age", {}), ("a,b", {"age_min": "a", "age_max": "b"})],
)
def test_two_columns_give_a_range(header, columns, tmp_path):
    text = f"path,{header}\na.jpg,20,29\nb.jpg,60,\nc.jpg,7,7\n"
    assert read_ages(tmp_path, text, **columns) == [(20, 29), (60, 125), 7]


def test_an_exact_age_takes_precedence_over_two_columns(tmp_path):
    text = "path,age,age_min,age_max\na.jpg,24,20,29\nb.jpg,,30,39\n"
    assert read_ages(tmp_path, text) == [24, (30, 39)]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        *((cell, "a date") for cell in ["03-Sep", "Oct-19", "2026-09-03", "9/3/26", "46268"]),
        ("29-20", "must ascend"),
        ("10 years", "not a number from 0 to 125 or a range"),
    ],
)
def test_invalid_ranges_name_the_row_and_the_cause(cell, message, tmp_path):
    with pytest.raises(RelageError, match=f"row 3: .*{message}"):
        read_ages(tmp_path, f"path,age\na.jpg,20-29\nb.jpg,{cell}\n")


def test_a_date_cell_in_a_workbook_names_the_cause(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["path", "age"])
    workbook.active.append(["a.jpg", date(2019, 10, 1)])
    workbook.save(tmp_path / "labels.xlsx")
    with pytest.raises(RelageError, match="row 2: age is '2019-10-01', a date"):
        label_file.read(str(tmp_path / "labels.xlsx"), {})


def test_fairface_is_tested_on_its_validation_split(tmp_path):
    for split, age in (("train", "3-9"), ("val", "more than 70")):
        (tmp_path / f"fairface_label_{split}.csv").write_text(
            f"file,age,gender,race,service_test\n{split}/1.jpg,{age},Male,Indian,True\n"
        )
    first, second = fairface.read(str(tmp_path)).samples
    assert (first.age, first.split, second.age, second.split) == (
        (3, 9),
        "train",
        (70, 125),
        "test",
    )
    assert second.path == str(tmp_path / "val/1.jpg")
    assert second.attributes == {"gender": "male", "ethnicity": "Indian"}


class UserHead(Head):
    def __init__(self, width, prior):
        super().__init__()
        self.linear = torch.nn.Linear(width, 1)

    def forward(self, features):
        return 30 + 20 * self.linear(features)[:, 0]

    def loss(self, outputs, ages):
        return (outputs - ages).square().mean()

    def estimate(self, outputs):
        return Estimate(outputs, torch.full_like(outputs, 4.0))


@pytest.mark.parametrize("head_class", [UserHead, LabelDistribution])
def test_a_head_learns_ages_within_the_ranges(head_class):
    torch.manual_seed(0)
    ages = torch.arange(60.0).repeat(2)
    features, starts = (ages[:, None] - 30) / 17, ages // 20 * 20
    options = {"sigma": 2.0, "l1_weight": 1.0} if head_class is LabelDistribution else {}
    head = head_class(1, AgePrior(), **options)
    optimizer = torch.optim.Adam(head.parameters(), 0.1)
    for _ in range(300):
        batch, outputs = make_batch(torch.stack([starts, starts + 19], 1), True), head(features)
        means, variances = head.estimate(outputs)
        impute_ages(batch, means, variances.sqrt())
        assert ((batch.ages >= starts) & (batch.ages <= starts + 19)).all()
        optimizer.zero_grad()
        head.loss(outputs, batch.ages).backward()
        optimizer.step()
    assert (means - ages).abs().mean() < 4  # the midpoints have an MAE of 5


def test_validation_uses_the_nearest_age_and_exact_labels_stay_exact():
    bounds = torch.tensor([[20, 29], [20, 29], [30.5, 30.5]])
    means, stds = torch.tensor([22.5, 40, torch.nan]), torch.ones(3)
    impute_ages(batch := make_batch(bounds, False), means, stds)
    assert batch.ages[:2].tolist() == [22.5, 29]
    impute_ages(batch := make_batch(bounds, True), means.nan_to_num(), stds)
    assert batch.ages[2] == 30.5


def test_the_std_loss_is_the_likelihood_of_the_range():
    stds, no_votes = torch.tensor([4.0]), torch.tensor([torch.nan])
    loss = compute_std_loss(stds, no_votes, torch.zeros(1), torch.tensor([[-7.0, 2.0]]))
    assert loss.item() == pytest.approx(-np.log(norm.cdf(2.5, 0, 4) - norm.cdf(-7.5, 0, 4)))
    stds = torch.full((2,), 0.5, requires_grad=True)
    compute_range_nll(
        torch.tensor([0.0, 99.0]), stds, torch.tensor([[50.0, 59]] * 2)
    ).sum().backward()
    assert (stds.grad < 0).all()


def test_age_balance_compares_ranges_per_year():
    bounds = np.array([[20, 29]] * 100 + [[30, 69]] * 400, float)
    weights = compute_sampling_weights(bounds, 1)
    assert weights[0] == pytest.approx(weights[-1], rel=0.25)


def test_the_supported_ages_end_at_the_inner_bounds():
    bounds = np.array([[10, 19], [20, 49], [50, 125]] * 20, float)
    assert compute_age_range(bounds, bounds) == (19, 50)


def test_calibration_uses_the_farthest_age_in_each_band():
    bounds = torch.tensor([[10, 19], [70, 125], [12.5, 12.5]])
    indices, ages = select_worst_case_ages(bounds, torch.tensor([14.0, 75.0, 30.0]))
    assert (indices.tolist(), ages.tolist()) == ([0, 0, 1, 2], [10, 19, 70, 12.5])


def test_intervals_calibrated_on_ranges_cover_the_true_ages():
    exact = make_predictions(2000, 1, split=np.repeat(["calibration", "test"], 1000))
    exact["quality_factor"] = 1.0
    settings = IntervalSettings(level=0.9, min_band_faces=30)
    ranges = convert_to_decades(exact)
    result = apply_interval(ranges, fit_interval(ranges[:1000], settings, (0, 125)))
    assert compute_metrics(result)["test/range_coverage"] > 0.87
    assert exact["age"].between(result["lower"], result["upper"]).mean() > 0.9


def test_metrics_never_use_a_midpoint():
    labels = {"age": [np.nan, np.nan, np.nan, 40], "age_min": [20, 20, 60, np.nan]}
    labels |= {"age_max": [29, 29, 125, np.nan], "estimate": [21, 33, 95, 42.0]}
    predictions = make_predictions(4, 1, **labels, lower=[15, 28, 70, 50], upper=[30, 38, 125, 60])
    metrics = compute_metrics(predictions)
    expected = {"range_error": 1.5, "range_accuracy": 2 / 3, "range_coverage": 0.25}
    expected |= {"range_overlap": 0.75, "exact_mae": 2, "exact_count": 1, "count": 4}
    assert {name: metrics[f"test/{name}"] for name in expected} == pytest.approx(expected)
    undefined = ["mae", "bar_mae", "rmse", "cs5", "r2", "nll", "crps", "coverage", "aurc"]
    assert not {f"test/{name}" for name in undefined} & set(metrics)


def test_age_checks_omit_ranges_that_span_the_legal_age():
    labels = {"age": np.nan, "age_min": [3, 10, 18], "age_max": [17, 19, 29], "estimate": 19.0}
    checks = compute_age_checks(make_predictions(3, 1, **labels), 18)
    assert checks[["count", "of"]][:2].to_numpy().tolist() == [[1, 1], [0, 1]]


def test_duplicates_conflict_only_if_their_labels_are_disjoint():
    labels = {"age": [np.nan, 25, np.nan, 31], "age_min": 20, "age_max": 29}
    columns = {"duplicate_id": [0, 0, 1, 1], "detected": 1, "used_full_image": False}
    problems = find_problems(make_predictions(4, 1, **labels, **columns, given_split=None), [])
    assert problems.query("problem == 'duplicates with conflicting ages'")["set"].tolist() == [1, 1]


def test_runs_are_compared_by_range_error_only_on_equal_ranges(tmp_path):
    tables = [convert_to_decades(make_predictions(error_std=std)) for std in (6, 3, 3)]
    tables[2]["age_max"] += 1
    runs = [write_fake_run(tmp_path / str(index), table) for index, table in enumerate(tables)]
    report = write_sweep_report(runs, tmp_path)
    assert get_table(report, "Against the reference")["difference"].item() < 0
    assert pd.read_csv(tmp_path / "results.csv")["verdict"][2] == "different test set"
    assert "MAE" not in get_report_text(report)


def test_training_on_ranges_reports_range_metrics(synthetic_directory, tmp_path):
    labels = pd.read_csv(synthetic_directory / "labels.csv").drop(columns="age_std")
    labels["path"] = [synthetic_directory / name for name in labels["path"]]
    starts = labels["age"] // 20 * 20
    labels["age"] = [f"{start}-{start + 19}" if start < 60 else "60+" for start in starts]
    labels.to_csv(tmp_path / "labels.csv", index=False)
    overrides = make_csv_overrides(tmp_path / "labels.csv")
    run = run_training(tmp_path / "run", *overrides, "dar.rounds=1", "dar.keep=always")
    metrics, test = read_metrics(run), read_predictions(run, "test")
    assert test["age"].isna().all()
    assert set(test["age_max"]) == {19, 39, 59, 125}
    constant_error = np.abs(40 - np.clip(40, test["age_min"], test["age_max"])).mean()
    assert metrics["test/range_error"] < constant_error / 2
    assert not [name for name in metrics if "mae" in name]
    assert "Age 60+" in (run / "gallery.html").read_text()
    html = re.sub(r"base64,[^\"]*", "", (run / "report.html").read_text())
    assert html.count("MAE") == 1  # in the range error's definition

import numpy as np
import pandas as pd
import pytest
from fake_runs import (
    FORMAT_1_RECORD,
    RECORD,
    get_report_text,
    get_table,
    make_predictions,
    write_failed_run,
    write_fake_run,
)

from relage.reporting.run_groups import group_runs
from relage.reporting.sweep_report import write_sweep_report
from relage.reporting.sweep_results import DIFFERENT_TEST_SET, aggregate_results

CORAL = {"head": {"_target_": "relage.nets.heads.coral.Coral", "sigma": None}}


@pytest.fixture
def write_run(tmp_path):
    directories = (tmp_path / "sweep" / str(index) for index in range(100))
    return lambda *arguments, **options: write_fake_run(next(directories), *arguments, **options)


def get_names(*runs):
    return [group.name for group in group_runs(list(runs))]


def test_changed_code_gives_two_rows_and_names_the_module(write_run, tmp_path):
    changed = RECORD | {"code_digests": {"relage.nets.heads.dldl": "b"}}
    report = write_sweep_report([write_run(), write_run(record=changed)], tmp_path)
    results = pd.read_csv(tmp_path / "results.csv", dtype={"code": str})
    assert results["setting"].tolist() == [f"code={tag}" for tag in results["code"].unique()]
    assert dict(report.summary)["Jobs"] == "2 finished, 0 failed."
    assert "relage.nets.heads.dldl" in dict(report.summary)["Code"]


def test_module_that_only_one_seed_ran_does_not_split_a_row(write_run):
    more_modules = RECORD | {"code_digests": RECORD["code_digests"] | {"faiss": "1.15"}}
    assert get_names(write_run(), write_run(config={"seed": 1}, record=more_modules)) == [
        "all runs"
    ]


@pytest.mark.parametrize(
    ("column", "value", "key"),
    [
        ("age", 70.0, "labels"),
        ("age_std", 2.0, "labels"),
        ("fingerprint", "f" * 64, "images"),
        ("split", "valid", "splits"),
    ],
)
def test_changed_data_gives_two_rows(write_run, column, value, key):
    changed = make_predictions()
    changed.loc[0, column] = value
    results = aggregate_results(group_runs([write_run(), write_run(changed)]))
    assert results["setting"].tolist() == [f"{key}={tag}" for tag in results[key].unique()]
    assert results["verdict"][1] == ("identical" if column == "age_std" else DIFFERENT_TEST_SET)


def test_changed_labels_are_named_together_with_a_changed_option(write_run):
    changed = write_run(make_predictions(age=50.0), config=CORAL, overrides={"head": "coral"})
    assert list(group_runs([write_run(), changed])[1].name_values) == ["labels", "head"]


def test_same_setting_typed_differently_or_moved_is_one_row(write_run):
    moved = make_predictions(seed=1)[::-1].assign(path=lambda table: "/mnt" + table["path"])
    config = {
        "seed": 1,
        "data": {"labels": "moved.csv", "fraction": 1},
        "wandb": {"mode": "online"},
    }
    overrides = {"head": "dldl", "bar.lr": "1e-3", "data.labels": "moved.csv"}
    (group,) = group_runs([write_run(), write_run(moved, config=config, overrides=overrides)])
    assert (group.name, list(group.by_seed)) == ("all runs", ["0", "1"])


def test_names_prefer_choices_to_expanded_keys(write_run):
    two_bars = {"bar": {"members": 2}, "dar": {"rounds": 0}}
    default = write_run(overrides={"head": "dldl"})
    coral = write_run(config=CORAL, overrides={"head": "coral"})
    variant = write_run(config=two_bars, overrides={"variant": "two_bars"})
    edited_yaml = write_run(config={"bar": {"lr": 0.1}})
    assert get_names(default, coral) == ["head=dldl", "head=coral"]
    assert get_names(default, variant) == ["variant=default", "variant=two_bars"]
    assert get_names(default, edited_yaml) == ["bar.lr=0.001", "bar.lr=0.1"]


def test_long_names_are_truncated_and_stay_distinct(write_run):
    configs = [{"extra": dict.fromkeys("abcdefg", value)} for value in (0, 0, 1, 1)]
    configs[1]["extra"]["a"], configs[3]["extra"]["g"] = 2, 2
    names = get_names(*(write_run(config=config) for config in configs))
    assert len(set(names)) == 4
    assert max(name.count("=") for name in names) == 4


def test_format_1_run_differs_only_in_its_version(write_run):
    old, new = write_run(record=FORMAT_1_RECORD), write_run(config={"bar": {"ema_decay": None}})
    assert get_names(old, new) == ["version=unknown", "version=0.2.0"]


def test_repeated_seed_is_never_dropped(write_run, tmp_path):
    runs = [write_run(), write_run(), write_run(make_predictions(seed=1))]
    report = write_sweep_report(runs, tmp_path)
    results = pd.read_csv(tmp_path / "results.csv")
    assert results[["setting", "seeds", "duplicates"]].to_numpy().tolist() == [
        ["repeat=1", 1, 1],
        ["repeat=2", 1, 0],
    ]
    assert dict(report.summary)["Jobs"].startswith("3 finished, 0 failed. Duplicates")


def test_failed_jobs_join_their_setting_and_name_no_file(write_run, tmp_path):
    overrides = {"data.labels": "labels.csv", "bar.lr": "1e-3"}
    message = "Alice Smith.csv, row 5: the subject 'Bob Jones' has no age."
    runs = [
        write_run(overrides=overrides),
        write_failed_run(tmp_path / "alice_1", overrides | {"seed": "1"}),
        write_failed_run(tmp_path / "alice_2", overrides, "The loss is NaN.", {"seed": 2}),
        write_failed_run(tmp_path / "alice_3", overrides | {"data.labels": "alice.csv"}, message),
    ]
    report = write_sweep_report(runs, tmp_path)
    results = pd.read_csv(tmp_path / "results.csv")
    assert results[["seeds", "failed"]].to_numpy().tolist() == [[1, 2], [0, 1]]
    assert results["setting"].str.startswith("data.labels=path-").all()
    assert get_table(report, "Failures")[["job", "seed", "cause"]].to_numpy().tolist() == [
        ["1", "1", "It was stopped before it finished."],
        ["2", "2", "The loss turned NaN or infinite."],
        ["3", "0", "See failure.txt."],
    ]
    text = (get_report_text(report) + results.to_csv()).lower()
    assert "alice" not in text
    assert "jones" not in text


def test_sweep_in_which_every_job_failed_has_a_report(tmp_path):
    runs = [write_failed_run(tmp_path / value, {"head.sigma": value}) for value in ("a", "b")]
    report = write_sweep_report(runs, tmp_path)
    assert get_table(report, "Settings")["setting"].tolist() == ["head.sigma=a", "head.sigma=b"]


def test_debug_run_is_no_reference_and_has_no_verdict(write_run, tmp_path):
    predictions = make_predictions(round1_estimate=30.0)
    record = RECORD | {"debug": "debug=overfit"}
    debug_run = write_run(predictions, config={"debug": "overfit"}, record=record)
    runs = [debug_run, write_run(config={"debug": None}), write_run(config={"debug": None} | CORAL)]
    for order in (runs, runs[::-1], runs[:1]):
        summary = write_sweep_report(order, tmp_path).summary
        results = pd.read_csv(tmp_path / "results.csv").set_index("verdict")
        assert results["setting"]["debug run"].startswith("DEBUG ")
        assert results.filter(regex="difference|dar_").loc["debug run"].isna().all()
        assert ("reference" in results.index) == (len(order) > 1)
        assert summary[0][0] == "DEBUG RUNS"
        assert "DEBUG" not in str(summary[1:])


def test_verdicts_follow_the_errors(write_run):
    runs = [
        write_run(
            make_predictions(error_std=error_std, seed=seed),
            config={"seed": seed, "bar": {"lr": error_std}},
        )
        for error_std in (3, 1, 6)
        for seed in range(3)
    ]
    results = aggregate_results(group_runs(runs))
    assert results["verdict"].tolist() == ["reference", "better", "worse"]


def test_leakage_counts_reach_the_comparison(write_run, tmp_path):
    counts = {
        "lineage_excluded_count": 11,
        "overlap_excluded_count": 12,
        "shared_subject_count": 13,
    }
    runs = [write_run(record=FORMAT_1_RECORD), write_run(record=RECORD | counts)]
    report = write_sweep_report(runs, tmp_path)
    results = pd.read_csv(tmp_path / "results.csv")[list(counts)]
    assert results.loc[0].isna().all()
    assert results.loc[1].to_dict() == counts
    lines = [sentence for topic, sentence in report.summary if topic == "Splits"]
    assert [line.split()[:2] for line in lines] == [
        ["version=0.2.0:", str(n)] for n in (11, 12, 13)
    ]


def test_repeating_a_fold_does_not_narrow_a_paired_interval(write_run):
    def compare_with_folds(fold_count):
        runs = []
        for seed in (0, 1):
            folds = [make_predictions(seed=seed, fold=fold) for fold in range(fold_count)]
            runs.append(write_run(pd.concat(folds), config={"bar": {"lr": seed}}))
        row = aggregate_results(group_runs(runs)).loc[1]
        return row[["difference_low", "difference_high", "test/count"]].to_numpy(float)

    np.testing.assert_allclose(compare_with_folds(3), compare_with_folds(1))

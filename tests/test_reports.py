import base64
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from fake_runs import (
    FORMAT_1_RECORD,
    RECORD,
    get_report_text,
    get_table,
    make_predictions,
    write_fake_run,
)
from playwright.sync_api import sync_playwright
from support import SYNTHETIC, run_command, run_training

from relage.pipeline.gallery_examples import select_gallery_examples
from relage.reporting.data_report import build_data_report
from relage.reporting.gallery import write_gallery
from relage.reporting.privacy import select_shareable_attributes
from relage.reporting.run_description import describe_run
from relage.reporting.run_metrics import compute_run_metrics
from relage.reporting.run_report import build_run_report
from relage.reporting.sweep_report import write_sweep_report
from relage.runs.layout import RunRecord
from relage.runs.reader import Run

SPECIAL_LABELS = ["<script>alert(1)</script>", "=1+1", "a&b_c%"]


def build_report(run):
    return build_run_report(run, compute_run_metrics(run))


@pytest.fixture(scope="module")
def charted_run(tmp_path_factory):
    return run_training(tmp_path_factory.mktemp("charts") / "run", *SYNTHETIC, "report.charts=auto")


def get_chart_axes(report, title):
    (chart,) = (chart for chart in report.charts if chart.title == title)
    return chart.figure.axes[0]


def make_predictions_with_outlier():
    """Subject 0 has 40 samples, and is the only one over 39 and the only one of their gender."""
    predictions = pd.concat(
        [make_predictions(1, 40, age=97.0, estimate=90.0), make_predictions()[2:]]
    )
    predictions = predictions.reset_index(drop=True)
    gender = np.where(predictions["group"] % 2, "female", "male")
    return predictions.assign(
        path=[f"/home/alice/{index}.png" for index in predictions.index],
        gender=np.where(predictions["group"] == 0, "nonbinary", gender),
        site=np.where(predictions["group"] % 2, "/home/alice/north", "/home/alice/south"),
        height=np.where(predictions["group"] == 0, 231, 150 + predictions["group"]),
        # Common enough that the group size alone would not hide them.
        first_name=np.where(predictions["group"] % 2, "Carol", "David"),
        model="Person " + (predictions["group"] % 25).astype(str),
    )


ATTRIBUTES = ["gender", "site", "height", "first_name", "model"]


def assert_no_individual_is_described(report):
    text = get_report_text(report)
    assert "female" in text
    assert not re.findall(r"nonbinary|alice|Carol|Person|60\+|(?<![\d.])(?:97|231)\b", text)
    subject_counts = pd.concat(
        table.frame["subjects"] for table in report.tables if "subjects" in table.frame
    )
    assert not subject_counts.between(1, 7).any()
    assert "Attribute columns with names or paths omitted: 2." in dict(report.summary)["Privacy"]


@pytest.fixture(scope="module")
def special_run(tmp_path_factory):
    """A run with labels that HTML, LaTeX and spreadsheets would interpret."""
    predictions = make_predictions(gender=SPECIAL_LABELS * 40)
    directory = tmp_path_factory.mktemp("special") / "run"
    run = write_fake_run(directory, predictions, record=RECORD | {"attributes": ["gender"]})
    build_report(run).write(directory)
    return directory


@pytest.mark.xdist_group("special")
def test_labels_are_escaped_in_csv_and_latex(special_run):
    for file in ("predictions.csv", "tables/error_by_gender.csv"):
        text = (special_run / file).read_text()
        assert text.count("=1+1") == text.count("'=1+1") > 0
    latex = (special_run / "tables" / "error_by_gender.tex").read_text()
    assert r"a\&b\_c\% &" in latex
    assert r"\textless{}script\textgreater{}" in latex


@pytest.mark.xdist_group("special")
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_pages_load_without_errors_requests_or_overflow(special_run, charted_run, tmp_path):
    run_command("report", special_run, charted_run, "-o", tmp_path)
    pages = [tmp_path / "report.html", charted_run / "gallery.html", special_run / "report.html"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, events, requests = browser.new_page(), [], []
        for event_type in ("console", "pageerror", "dialog"):
            page.on(event_type, lambda event: events.append(event))
        page.on("request", lambda request: requests.append(request.url))
        for file in pages:
            for width in (1366, 375):
                page.set_viewport_size({"width": width, "height": 800})
                page.goto(file.as_uri())
                assert page.evaluate("document.documentElement.scrollWidth") <= width
                assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        assert all(label in page.inner_text("body") for label in SPECIAL_LABELS)
    assert not events
    assert set(requests) == {file.as_uri() for file in pages}


def test_report_embeds_only_charts_and_is_rebuilt_without_images(
    charted_run, tmp_path, empty_cache
):
    """The rebuild has no image, crop or model, so an identical page cannot contain a face."""
    directory = tmp_path / "moved"
    shutil.copytree(
        charted_run, directory, ignore=shutil.ignore_patterns("*.html", "model", "wandb")
    )
    (directory / "gallery.html").touch()
    for name in ("predictions.csv", "splits.csv"):
        table = (directory / name).read_text()
        (directory / name).write_text(table.replace(".png", ".missing"))
    run_command("report", directory)
    html = (charted_run / "report.html").read_text()
    assert (directory / "report.html").read_text() == html
    images = [base64.b64decode(data) for data in re.findall(r'base64,([^"]+)', html)]
    assert len(images) == len(list(charted_run.glob("figures/*.pdf"))) > 0
    assert all(b"Matplotlib" in image for image in images)
    assert ".png" not in html
    gallery = (charted_run / "gallery.html").read_text()
    assert gallery.count(".png</small>") == gallery.count("A held-out face") == 40
    assert 'href="gallery.html"' in html
    assert "Recipe demo, backbone test_resnet, head " in html
    assert (charted_run / "figures" / "training_loss.pdf").is_file()


def test_gallery_is_linked_only_from_its_directory(tmp_path):
    run = write_hidden_test_run(tmp_path / "run", 0)

    def has_link(output_directory):
        run_command("report", run.directory, "-o", output_directory)
        return "gallery.html" in (output_directory / "report.html").read_text()

    assert not has_link(run.directory)
    (run.directory / "gallery.html").touch()
    assert has_link(run.directory)
    assert not has_link(tmp_path / "elsewhere")
    assert not has_link(run.directory / "subdirectory")


@pytest.mark.parametrize(
    ("overrides", "recipe"),
    [
        ({"data": "csv"}, "fast"),
        ({"experiment": "best"}, "best"),
        ({"experiment": "alice.yaml"}, "path-[0-9a-f]{6}"),
        ({}, "from a config file"),
    ],
)
def test_report_names_the_model_and_the_version(tmp_path, overrides, recipe):
    config = {"seed": 3, "backbone": {"partners": [{"name": "vgg16"}]}}
    record = RECORD | {"commit": "abc123"}
    run = write_fake_run(tmp_path / "run", config=config, overrides=overrides, record=record)
    model, version = dict(describe_run(run)).values()
    expected = rf"Recipe {recipe}, backbone resnet18 \+ vgg16, head LabelDistribution, seed 3\."
    assert re.fullmatch(expected, model)
    assert version == "relage 0.2.0, commit abc123."


def test_debug_run_is_marked_in_the_report_and_the_metrics(tmp_path):
    run = write_fake_run(tmp_path / "run", record=RECORD | {"debug": "data.limit=200"})
    report = build_report(run)
    assert report.title.startswith("Debug run")
    assert report.summary[0] == ("DEBUG RUN", "The metrics are not a result (data.limit=200).")
    assert compute_run_metrics(run)["debug"] == 1
    assert "debug" not in compute_run_metrics(write_fake_run(tmp_path / "result"))


@pytest.mark.parametrize(("reports_test", "expected"), [(True, [70, 5, 100]), (False, [5, 100])])
def test_gallery_lists_planted_label_errors_first(tmp_path, reports_test, expected):
    table = make_predictions(split=["valid"] * 40 + ["test"] * 40 + ["calibration"] * 40)
    table.loc[[70, 5, 100], "age"] += [60, 45, 30]
    table.loc[6, ["age", "aleatoric_var"]] = 99, 2500  # the largest error, but a predicted one
    table.loc[5, "path"] = "/home/<b>/5.png"
    table.loc[90:, "fold"] = 1
    rows = np.arange(len(table))
    np.save(
        tmp_path / "crops.npy", np.broadcast_to(np.uint8(rows)[:, None, None, None], (120, 4, 4, 3))
    )
    examples = select_gallery_examples(
        table[:90], rows[:90], tmp_path / "crops.npy", {}, other_folds=[(table[90:], rows[90:])]
    )
    assert all(example.row["path"].endswith(f"/{example.pixels.max()}.png") for example in examples)

    write_gallery(
        tmp_path / "gallery.html", examples, RunRecord(**RECORD, reports_test=reports_test)
    )
    html = (tmp_path / "gallery.html").read_text()
    indices = [int(index) for index in re.findall(r"/(\d+)\.png", html)]
    assert indices[: len(expected)] == expected
    assert any(40 <= index < 80 for index in indices) == reports_test
    assert "/home/&lt;b&gt;/5.png" in html


def test_gallery_is_readable_only_by_its_owner(tmp_path):
    (tmp_path / "gallery.html").touch(0o644)
    write_gallery(tmp_path / "gallery.html", [], RunRecord(**RECORD))
    assert (tmp_path / "gallery.html").stat().st_mode & 0o777 == 0o600


def write_hidden_test_run(directory, test_error, **options):
    predictions = make_predictions(split=["valid"] * 60 + ["test"] * 60)
    predictions.loc[60:, ["estimate", "bar_estimate"]] += test_error
    return write_fake_run(
        directory, predictions, record=RECORD | {"reports_test": False}, **options
    )


def test_hidden_test_split_affects_no_metric_report_or_comparison(tmp_path):
    outputs = []
    for test_error in (0, 9):
        directory = tmp_path / str(test_error)
        reference = write_hidden_test_run(directory / "0", 0, config={"bar": {"lr": 1}})
        run = write_hidden_test_run(directory / "1", test_error)
        reports = [build_report(run), write_sweep_report([reference, run], directory)]
        results = (directory / "results.csv").read_text()
        outputs.append([compute_run_metrics(run), *map(get_report_text, reports), results])
    assert outputs[0] == outputs[1]
    metrics, report_text, comparison_text, _ = outputs[0]
    assert f"MAE {metrics['valid/mae']:.2f}" in report_text
    assert f"validation MAE {metrics['valid/mae']:.3f}" in comparison_text
    assert "test/" not in str(outputs)


def test_hidden_test_split_without_a_validation_split_has_a_report(tmp_path):
    run = write_fake_run(tmp_path / "run", record=RECORD | {"reports_test": False})
    assert "MAE" not in get_report_text(build_report(run))
    assert "MAE" not in get_report_text(write_sweep_report([run], tmp_path))


def test_run_report_describes_no_individual(tmp_path):
    skipped = [("a.png", "unreadable: /home/alice/a.png is truncated"), ("b.png", "alice/b.png")]
    record = RECORD | {"attributes": ATTRIBUTES, "data": "/home/alice", "legal_age": 40}
    report = build_report(
        write_fake_run(
            tmp_path / "run", make_predictions_with_outlier(), record=record, skipped=skipped
        )
    )
    assert_no_individual_is_described(report)
    assert set(get_table(report, "Mistakes by rule")["error"]) == {"younger, passed"}
    # Coverage, age checks, age band, gender, model, and age band × gender.
    suppressed_count = 1 + 7 + 1 + 1 + 25 + 1
    assert f"8 subjects omitted: {suppressed_count}." in dict(report.summary)["Privacy"]
    assert get_chart_axes(report, "Age distribution").get_xlim()[1] < 45
    assert get_chart_axes(report, "Estimate against age").get_xlim()[1] <= 60


def test_data_report_describes_no_individual():
    samples = make_predictions_with_outlier().assign(split="train")
    samples.loc[samples["group"] == 0, "split"] = "test"
    problems = pd.DataFrame({"problem": ["unreadable: /home/alice/a.png"], "set": None})
    settings = SimpleNamespace(data=SimpleNamespace(name="csv"), retrieval=SimpleNamespace(pool=30))
    report = build_data_report(samples, ATTRIBUTES, problems, settings)
    assert_no_individual_is_described(report)
    assert dict(report.summary)["Test"] == "40 samples."
    assert get_chart_axes(report, "Ages").get_xlim()[1] < 45
    assert get_chart_axes(report, "Ages").get_title("left").startswith(f"{40 / 158:.1%} omitted")


@pytest.mark.parametrize(
    ("column", "value", "is_shareable"),
    [
        ("ethnicity", "Hispanic/Latino", True),
        ("glasses", "N/A", True),
        ("site_name", "Oslo", True),
        ("subject_gender", "female", True),
        ("Full Name", "Carol", False),
        ("PatientID", "7", False),
        ("source", "home/alice", False),
        ("source", "scans/2020_01", False),
        ("source", r"C:\scans", False),
        ("source", "carol.JPG", False),
    ],
)
def test_attributes_with_names_or_paths_are_recognized(column, value, is_shareable):
    samples = make_predictions(1, **{column: value})
    assert select_shareable_attributes(samples, [column]) == [column] * is_shareable


def test_coverage_summary_names_the_minimum_of_its_table(tmp_path):
    predictions = make_predictions(100, 1, age=np.repeat([5.0, 25.0, 65.0], [60, 30, 10]))
    is_missed = predictions.index.isin([0, 1, 97, 98, 99])
    predictions["lower"] = predictions["age"] + np.where(is_missed, 1, -1)
    predictions["upper"] = predictions["age"] + 2
    report = build_report(write_fake_run(tmp_path / "run", predictions))
    assert get_table(report, "Coverage by age band")["coverage %"].min() == pytest.approx(70)
    assert "worst at ages 60+: 70.0% of 10 samples" in dict(report.summary)["Intervals"]


@pytest.mark.parametrize(
    ("age_range", "expected"),
    [([21, 80], "too few younger"), ([18, 80], "too few younger"), ([1, 17], "too few older")],
)
def test_legal_age_outside_the_age_range_is_reported(tmp_path, age_range, expected):
    report = build_report(
        write_fake_run(tmp_path / "run", record=RECORD | {"age_range": age_range})
    )
    assert expected in dict(report.summary)["Age checks"]
    assert expected in next(s.text for s in report.sections if s.title == "Age checks")


@pytest.mark.parametrize(("legal_age", "is_outside"), [(18, True), (30, False)])
def test_age_range_of_format_1_comes_from_its_splits(tmp_path, legal_age, is_outside):
    predictions = make_predictions(split=["train", "test"] * 60)
    record = FORMAT_1_RECORD | {"legal_age": legal_age}
    report = build_report(write_fake_run(tmp_path / "run", predictions, record=record))
    assert ("Age checks" in dict(report.summary)) == is_outside


def test_leakage_counts_reach_the_metrics_and_the_report(tmp_path, demo_run):
    counts = {"lineage_excluded_count": 11, "overlap_excluded_count": 0, "shared_subject_count": 13}
    run = write_fake_run(tmp_path / "run", record=RECORD | counts)
    assert compute_run_metrics(run).items() >= counts.items()
    lines = [sentence for topic, sentence in build_report(run).summary if topic == "Splits"]
    assert [line.split()[:2] for line in lines] == [["11", "samples"], ["13", "subjects"]]
    assert Run(demo_run).metrics.keys() >= counts.keys()


def test_overlapping_folds_have_a_row_each_and_count_samples_once(tmp_path):
    folds = [make_predictions(error_std=1)[:80], make_predictions(error_std=5, fold=1)[60:]]
    maes = pd.Series([(fold["estimate"] - fold["age"]).abs().mean() for fold in folds])
    report = build_report(write_fake_run(tmp_path / "run", pd.concat(folds)))
    by_fold = get_table(report, "Metrics by fold").set_index("fold")
    assert by_fold["test MAE"].to_dict() == pytest.approx(
        {"0": maes[0], "1": maes[1], "mean": maes.mean(), "standard deviation": maes.std()}
    )
    assert get_table(report, "BAR and DAR rounds")["test MAE"][0] == pytest.approx(maes.mean())
    assert "on 120 test samples" in dict(report.summary)["Accuracy"]
    for title in ("Coverage by age band", "Error by age band"):
        assert get_table(report, title)["samples"].sum() == 120
    assert get_table(report, "Mistakes by rule")["of"].max() == 120

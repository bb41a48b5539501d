"""`relage adapt`, references of the same person, and the protocols that measure both."""

import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from safetensors.numpy import load_file
from support import SYNTHETIC, read_metrics, run_command, run_training

from relage import Predictor, RelageError, adapt_model, evaluate_model
from relage.csv_io import read_csv
from relage.data.synthetic import generate_dataset
from relage.pipeline import reference_trials

AGE_SHIFT = 15


@pytest.fixture(scope="module")
def population(tmp_path_factory):
    """New people, who are `AGE_SHIFT` years older than they look."""
    directory = tmp_path_factory.mktemp("population")
    generate_dataset(directory, 480)
    labels = read_csv(directory / "labels.csv")[240:][["path", "age", "subject"]]
    labels = labels.assign(age=labels["age"] + AGE_SHIFT, subject="Person " + labels["subject"])
    labels["path"] = [str(directory / path) for path in labels["path"]]
    return labels.reset_index(drop=True)


@pytest.fixture(scope="module")
def adapted_model(demo_run, population, tmp_path_factory):
    directory = tmp_path_factory.mktemp("adapted")
    labels = write_labels(population[:60], directory)
    run_command("adapt", demo_run, labels, "-o", directory / "model")
    return directory / "model"


@pytest.fixture(scope="module")
def predictor(demo_run):
    return Predictor.load(demo_run, precision="fp32")


def write_labels(labels, directory):
    labels.to_csv(directory / "labels.csv", index=False)
    return directory / "labels.csv"


def predict_table(model, paths):
    return pd.DataFrame(map(vars, Predictor.load(model, precision="fp32").predict(paths)))


def test_adapted_model_is_corrected_and_covers_new_people(demo_run, adapted_model, population):
    others = population[80:].reset_index()
    before, after = (predict_table(model, others["path"]) for model in (demo_run, adapted_model))
    errors = [(each["estimate"] - others["age"]).abs().mean() for each in (before, after)]
    assert errors[1] < 0.6 * errors[0]
    assert others["age"].between(after["lower"], after["upper"]).mean() > 0.8


def test_adapted_model_holds_no_image_or_name(demo_run, adapted_model, population):
    weights, original = (
        load_file(m / "weights.safetensors") for m in (adapted_model, demo_run / "model")
    )
    added = {key: weights[key].shape for key in weights.keys() - original.keys()}
    feature_dim = json.loads((adapted_model / "model.json").read_text())["spec"]["feature_width"]
    assert added == {"correction.offsets": (13,), "correction.weights": (feature_dim, 13)}
    changed = {key for key in original if not np.array_equal(weights[key], original[key])}
    assert changed == {"interval.quantiles"}
    content = b"".join(file.read_bytes() for file in adapted_model.iterdir()).lower()
    for text in ("person ", population["path"][0].rpartition("/")[2], "labels.csv"):
        assert text.encode() not in content


def test_adapted_model_exports(adapted_model, population, tmp_path):
    run_command("export", adapted_model, "-o", tmp_path / "model.onnx")
    predictor, path = Predictor.load(adapted_model, precision="fp32"), population["path"][100]
    session, (face,) = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx"),
        predictor.predict(path),
    )
    outputs = session.run(
        ["estimate", "lower", "upper"], {"crops": np.stack(predictor.crops(path))}
    )
    assert np.ravel(outputs) == pytest.approx([face.estimate, face.lower, face.upper], abs=1e-3)


def test_references_are_never_scored_or_reused(
    adapted_model, population, tmp_path, run_failing_command
):
    labels = write_labels(population[:60], tmp_path)
    message = run_failing_command("adapt", adapted_model, labels, "-o", tmp_path / "again")
    assert "there are 0" in message
    assert "shaped the source model" in message


def test_correction_that_does_not_help_is_rejected(demo_run, population, tmp_path):
    """Errors of alternating sign between similar faces can't be learned."""
    labels = population[:40].assign(
        age=predict_table(demo_run, population["path"][:40])["estimate"]
    )
    labels = labels.sort_values("age").assign(subject=range(40))
    labels["age"] = (labels["age"] + np.tile([3, -3], 20)).clip(0)
    result = adapt_model(demo_run, write_labels(labels, tmp_path), tmp_path / "model")
    assert result.corrected_error > result.original_error
    assert not result.is_corrected
    before, after = (
        predict_table(m, population["path"][-5:]) for m in (demo_run, tmp_path / "model")
    )
    assert after["estimate"].equals(before["estimate"])
    assert not after["upper"].equals(before["upper"])


def test_adapt_obeys_the_test_split_and_column_options(demo_run, population, tmp_path):
    labels = population[:40].rename(columns={"age": "years"}).assign(subject=range(40))
    file = write_labels(labels.assign(split=["train"] * 12 + ["test"] * 28), tmp_path)
    result = adapt_model(demo_run, file, tmp_path / "model", ["data.columns.age=years"])
    assert (result.reference_count, len(result.skipped)) == (12, 28)


def test_adapt_rejects_few_images_and_occupied_outputs(
    demo_run, adapted_model, population, tmp_path, run_failing_command
):
    labels = write_labels(population[100:109], tmp_path)
    assert "there are 9" in run_failing_command("adapt", demo_run, labels, "-o", tmp_path / "new")
    assert "--overwrite" in run_failing_command("adapt", demo_run, labels, "-o", adapted_model)
    for source, output in [(adapted_model, adapted_model), (demo_run, demo_run / "model")]:
        assert "is an input" in run_failing_command(
            "adapt", source, labels, "-o", output, "--overwrite"
        )


def test_references_shift_the_estimate_and_narrow_the_interval(predictor, population):
    query, *paths = population["path"][:4]
    plain, *known = predictor.predict([query, *paths])
    assert predictor.predict(query, references=[]) == predictor.predict(query)
    (confirmed,), (shifted,) = (
        predictor.predict(query, references=[(f.path, f.estimate + shift) for f in known])
        for shift in (0, 10)
    )
    assert confirmed.estimate == pytest.approx(plain.estimate, abs=1e-3)
    assert confirmed.upper - confirmed.lower < plain.upper - plain.lower
    assert plain.estimate + 1 < shifted.estimate
    assert (plain.reference_count, shifted.reference_count) == (0, 3)


def test_command_and_table_match_python(demo_run, predictor, population, tmp_path):
    old, new, stranger = population["path"][:3]
    expected = predictor.predict([new, stranger], references={new: [(old, 60)]})
    table = pd.DataFrame(
        {"path": [new, old, stranger], "subject": ["Ann", "ann", "Bo"], "age": ["", 60, ""]}
    )
    options = ["--precision", "fp32", "--overwrite", "-o", tmp_path / "ages.csv"]
    for arguments in (
        [new, "--reference", old, 60],
        ["--references", write_labels(table, tmp_path)],
    ):
        run_command("predict", demo_run, *arguments, *options)
        rows = read_csv(tmp_path / "ages.csv")
        assert rows["estimate"].tolist() == pytest.approx(
            [f.estimate for f in expected[: len(rows)]], abs=1e-3
        )
    assert rows["reference_count"].tolist() == ["1", "0"]


def test_references_are_not_applied_to_several_faces(predictor, population):
    query, reference = population["path"][:2]
    boxes = [(0, 0, 40, 40), (8, 8, 48, 48)]
    faces = predictor.predict(query, boxes=boxes, references=[(reference, 90)])
    assert [f.estimate for f in faces] == [
        f.estimate for f in predictor.predict(query, boxes=boxes)
    ]
    assert "2 faces" in faces[0].problem


@pytest.mark.parametrize("age", ["-1", "126", "nan", "ten"])
def test_impossible_age_names_the_reference(age, demo_run, population, run_failing_command):
    query, reference = population["path"][:2]
    assert reference in run_failing_command(
        "predict", demo_run, query, "--reference", reference, age
    )


@pytest.mark.parametrize(("face_count", "problem"), [(0, "no face"), (2, "2 faces")])
def test_reference_needs_exactly_one_face(face_count, problem, demo_run, population):
    predictor, path = Predictor.load(demo_run), population["path"][0]
    predictor.cropper = lambda _: [None] * face_count
    with pytest.raises(RelageError, match=f"{path}' has {problem}"):
        predictor.stream(path, references=[(path, 30)])


def test_unreadable_reference_is_named_and_never_overwritten(
    demo_run, population, tmp_path, run_failing_command
):
    query, reference = (
        population["path"][0],
        shutil.copy(population["path"][1], tmp_path / "old.csv"),
    )
    command = ["predict", demo_run, query, "--reference"]
    assert "'absent.jpg' is unreadable" in run_failing_command(*command, "absent.jpg", 30)
    assert "is an input" in run_failing_command(
        *command, reference, 30, "-o", reference, "--overwrite"
    )


def evaluate_protocols(run, labels, directory, *overrides):
    directory.mkdir(exist_ok=True)
    data = ["data=csv", f"data.labels={write_labels(labels, directory)}", "data.align=false"]
    options = ["references.draws=2", "wandb.mode=disabled", "report.gallery=false", *overrides]
    return evaluate_model([f"run={run}", *data, *options], directory / "run")


def test_evaluation_reports_both_protocols_with_their_controls(demo_run, population, tmp_path):
    counts = ["references.person=[1,90]", "references.population=[30,5000]"]
    run = evaluate_protocols(demo_run, population, tmp_path, *counts)
    results = {(each.protocol, each.method): each for each in run.record.reference_results}
    assert {method for protocol, method in results if protocol == "person"} == {
        "references",
        "none",
        "constant offset",
        "other people",
    }
    assert results["population", "new head"].coverage is None
    for protocol in ("person", "population"):
        adapted, control = results[protocol, "references"], results[protocol, "none"]
        assert control.difference == pytest.approx(control.error - adapted.error)
        assert control.difference > 1
    assert results["population", "references"].coverage > results["population", "none"].coverage
    assert run.metrics["references/population30_error"] == results["population", "references"].error
    assert sum("has no result" in note for note in run.record.notes) == 2
    run_command("report", run.directory)
    assert "References of the same person" in (run.directory / "report.html").read_text()


def test_query_label_never_reaches_its_estimate(demo_run, population, tmp_path, monkeypatch):
    estimates, make_trial, path = [], reference_trials._make_trial, population["path"][0]

    def record_trial(predictions, age_range, protocol, count, draw, method):
        if method != "other people":  # the references of another query may include this image
            estimates[-1] += predictions["estimate"][predictions["path"] == path].tolist()
        return make_trial(predictions, age_range, protocol, count, draw, method)

    monkeypatch.setattr(reference_trials, "_make_trial", record_trial)
    monkeypatch.setattr(reference_trials, "predict_with_new_head", lambda *_: 0)
    counts = ["references.person=[1]", "references.population=[30]", "references.draws=6"]
    for age in (100.5, 120.5):
        estimates.append([])
        labels = population.assign(age=[age, *population["age"][1:]])
        evaluate_protocols(demo_run, labels, tmp_path / str(age), *counts)
    assert len(estimates[0]) > 6 * 3  # it is a query of both protocols
    assert estimates[0] == estimates[1]


def test_training_measures_references_of_the_same_person(tmp_path):
    run = run_training(tmp_path, *SYNTHETIC, "references.person=[1]", "references.draws=2")
    assert read_metrics(run)["references/person1_error"] > 0

"""The model card's tables: both pretrained models, and the peer, on four data sets.

RELAGE_DATA=DIR python -m benchmarks.pretrained OUTPUT_DIRECTORY
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import relage
from benchmarks.ready_models import PEER_PYTHON, PEER_SCRIPT
from relage.age_labels import compute_errors, get_age_bounds
from relage.inference.pretrained import PRETRAINED_NAMES

DATASETS = {
    "APPA-REAL": ["data=appa_real", "split=test"],
    "APPA-REAL, real age": ["data=appa_real", "split=test", "data.label=real"],
    "FG-NET": ["data=fgnet"],
    "UTKFace": ["data=utkface", "split=test"],
    "FairFace": ["data=fairface", "split=test"],
}
PEER_DATASETS = ("APPA-REAL", "FG-NET", "UTKFace")
AGE_EDGES = (0, 13, 20, 30, 45, 60, 126)


def score_model(model: str, dataset: str, directory: Path) -> pd.DataFrame:
    """Return the prediction table with `error` and `is_covered`. A range must be covered whole."""
    job = [f"run={model}", *DATASETS[dataset], "wandb.mode=disabled", "report.charts=false"]
    rows = relage.evaluate_model(job, directory / model / dataset).predictions
    lowest, highest = get_age_bounds(rows).T
    return rows.assign(
        model=model,
        dataset=dataset,
        error=compute_errors(rows),
        is_covered=(rows["lower"] <= lowest) & (highest <= rows["upper"]),
    )


def summarize_groups(rows: pd.DataFrame, keys: list[str]) -> str:
    groups = rows.assign(absolute=rows["error"].abs()).groupby([*keys, "model"], sort=False)
    table = groups.agg(
        faces=("error", "size"),
        mae=("absolute", "mean"),
        bias=("error", "mean"),
        coverage=("is_covered", "mean"),
    )
    return table.unstack().round(3).to_string()


def compare_with_peer(rows: pd.DataFrame, directory: Path) -> pd.Series:
    """Return each model's MAE on those of one data set's faces that the peer finds."""
    labels, estimates = directory / "labels.csv", directory / "peer.csv"
    rows[["path"]].drop_duplicates().to_csv(labels, index=False)
    subprocess.run([PEER_PYTHON, PEER_SCRIPT, estimates, labels], check=True)
    found = rows.merge(pd.read_csv(estimates), on="path", suffixes=("", "_peer"))
    errors = found["error"].abs().groupby(found["model"]).mean()
    errors["peer"] = (found["estimate_peer"] - found["age"]).abs().mean()
    errors["faces"] = found["path"].nunique()
    return errors


def main(directory: Path) -> None:
    scores = [
        score_model(model, name, directory) for model in PRETRAINED_NAMES for name in DATASETS
    ]
    rows = pd.concat(scores, ignore_index=True)
    print(summarize_groups(rows, ["dataset"]))
    exact = rows[rows["dataset"].isin(PEER_DATASETS)].sort_values("age")
    bands = pd.cut(exact["age"], np.array(AGE_EDGES), right=False)
    print(summarize_groups(exact.assign(band=bands), ["band"]))
    for attribute in ("gender", "ethnicity"):
        print(summarize_groups(rows, ["dataset", attribute]))
    peer = {name: compare_with_peer(group, directory) for name, group in exact.groupby("dataset")}
    print(pd.DataFrame(peer).round(2).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]))

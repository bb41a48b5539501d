"""Small tasks and their data. The age is a noisy function of the first of four features."""

import numpy as np
from support import make_datamodule, make_optimization, make_split_labels

from relage.data.sampler import Retrieval
from relage.retrieval.errors import KernelDensity
from relage.retrieval.retriever import Queries, Retriever
from relage.settings.model import RetrievalSettings
from relage.tasks.bar import BarTask
from relage.tasks.dar import DarTask
from relage.tasks.identity import IdentityTask
from relage.tasks.uncertainty import UncertaintyTask

BASELINE_BIAS = 6  # years
REGRESSOR = {
    "trunk": {"widths": [16], "input_dropout": 0, "dropout": 0.1},
    "head": {
        "_target_": "relage.nets.heads.regression.Regression",
        "hidden": 8,
        "distance": "absolute",
    },
    "uncertainty": None,
}
FLIPOUT = {
    "method": {"_target_": "relage.nets.stochastic.Flipout", "prior_std": 1.0, "initial_std": 0.01},
    "samples": 5,
    "spread_width": 4,
    "spread_weight": 1,
}
PAIR = {"projection": None, "age_width": 4, "widths": (32,), "scorer_width": 4}
PAIR |= {"dropout": 0, "max_difference": 20, "residuals": True}
DAR_LOSS = dict.fromkeys(["age", "cross_entropy", "difference", "reversed"], 1)
DAR_LOSS |= {
    "_target_": "relage.tasks.dar_loss.DarLoss",
    "distance": "absolute",
    "mean": 0,
    "variance": 0,
}
TASK_CONFIGS = {
    BarTask: {"regressor": REGRESSOR},
    UncertaintyTask: {"regressor": REGRESSOR | {"uncertainty": FLIPOUT}, "train_size": 10**4},
    DarTask: {"pair": PAIR, "loss": DAR_LOSS},
    IdentityTask: {"embedding_dim": 4, "subject_count": 200, "scale": 8, "margin": 0.1},
}


def make_task(task_class, **changes):
    config = {"feature_dim": 4, "optimization": make_optimization(1e-2)}
    return task_class(config | TASK_CONFIGS[task_class] | changes)


def make_task_datamodule(directory, sizes=(120, 40, 40), uses_bank=None, **options):
    """With `uses_bank` given, batches have references, from a baseline with a known bias."""
    rng, count = np.random.default_rng(0), sum(sizes)
    ages = rng.uniform(15, 65, count).round()
    features = np.column_stack([(ages + rng.normal(0, 1, count)) / 10, rng.normal(size=(count, 3))])
    split_rows = np.split(np.arange(count), np.cumsum(sizes)[:-1])
    splits = {
        name: make_split_labels(rows, ages)
        for name, rows in zip(("train", "valid", "test"), split_rows, strict=True)
    }
    if uses_bank is not None:
        keys = np.float32(features[:, 1:] / np.linalg.norm(features[:, 1:], axis=1, keepdims=True))
        errors, train = BASELINE_BIAS + rng.normal(0, 2, count), splits["train"]
        retriever = Retriever(
            train=Queries(keys[train.rows], train.ages, train.cluster_ids),
            errors=KernelDensity(errors, 20),
            settings=RetrievalSettings(method="nearest", pool=10, references=3),
        )
        queries = {
            name: Queries(keys[split.rows], (ages + errors)[split.rows], split.cluster_ids)
            for name, split in splits.items()
        }
        options["retrieval"] = Retrieval(retriever=retriever, queries=queries, uses_bank=uses_bank)
    return make_datamodule(directory, features, splits, **{"batch_size": 20} | options)

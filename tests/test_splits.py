import numpy as np
import pandas as pd
import pytest

from relage import RelageError
from relage.data.duplicates import merge_clusters
from relage.data.lineage import Exposure
from relage.data.sampler import compute_sampling_weights
from relage.data.splits import make_folds
from relage.settings.data import DataSettings


def make_splits(samples, exposures=None, **changes):
    values = dict.fromkeys(["known_framing", "folds", "split_file"])
    values |= {"name": "", "reader": {}, "align": False, "protocol": "subject", "min_faces": 0}
    values |= {"shares": {"valid": 0.1, "calibration": 0.1, "test": 0.2}}
    data = DataSettings(**values | {"split_seed": 0, "fraction": 1} | changes)
    return [fold.splits for fold in make_folds(samples, data, exposures)]


@pytest.fixture
def samples():
    """Each of the first 50 rows has a duplicate that is labeled as another subject."""
    indices = np.arange(1000)
    table = pd.DataFrame({"subject": indices // 5, "duplicate_id": indices % 950, "split": None})
    ages = np.random.default_rng(0).gamma(4, 8, 1000)
    return table.assign(age=ages, group=merge_clusters(table["duplicate_id"], table["subject"]))


def spans_splits(splits, clusters):
    return (pd.Series(splits).groupby(clusters).nunique() > 1).any()


def test_no_subject_or_duplicate_spans_splits(samples):
    (splits,) = make_splits(samples)
    assert not spans_splits(splits, samples["subject"])
    assert not spans_splits(splits, samples["duplicate_id"])
    assert (splits == "test").mean() == pytest.approx(0.2, abs=0.01)


def test_random_protocol_splits_subjects_but_not_duplicates(samples):
    (splits,) = make_splits(samples, protocol="random")
    assert spans_splits(splits, samples["subject"])
    assert not spans_splits(splits, samples["duplicate_id"])


def test_given_test_split_is_complete_and_its_duplicates_leave_train(samples):
    (splits,) = make_splits(samples.assign(split=["train"] * 800 + ["test"] * 200))
    assert set(splits[800:]) == {"test"}
    assert set(splits[:50]) == {"unused"}
    assert set(splits[50:800]) == {"train", "valid", "calibration"}


def test_leave_one_subject_out_tests_every_sample_once(samples):
    folds = np.array(make_splits(samples[:100], folds="subjects"))
    assert len(folds) == 20
    assert ((folds == "test").sum(0) == 1).all()


def test_fractions_are_nested_and_stratified_and_change_only_train(samples):
    full, half, tenth = (make_splits(samples, fraction=fraction)[0] for fraction in (1, 0.5, 0.1))
    assert set(half[tenth == "train"]) == {"train"}
    assert (tenth == "train").sum() == round((full == "train").sum() / 10)
    np.testing.assert_array_equal(tenth[full != "train"], full[full != "train"])
    quartiles = pd.qcut(samples["age"][full == "train"], 4)
    assert np.ptp(quartiles[tenth[full == "train"] == "train"].value_counts()) <= 2


@pytest.mark.parametrize("balance", [0, 0.5, 1])
def test_age_balance_oversamples_rare_ages(balance):
    ages = np.repeat([20.0, 60.0, 100.0], [320, 20, 1])
    weights = compute_sampling_weights(ages, balance)
    assert weights[320] / weights[0] == pytest.approx(16**balance)


def test_subjects_of_given_held_out_splits_leave_train(samples):
    given = samples[50:950].assign(split=["train"] * 4 + ["test"] + ["train"] * 895)
    (splits,) = make_splits(given)
    assert splits[:5].tolist() == ["unused"] * 4 + ["test"]
    assert "unused" not in splits[5:]
    assert "unused" not in make_splits(given, protocol="random")[0]


def test_given_splits_of_only_common_subjects_name_the_remedy(samples):
    with pytest.raises(RelageError, match=r"800 were excluded.*data.protocol=random"):
        make_splits(samples.assign(split=(["train"] * 4 + ["test"]) * 200))


@pytest.mark.parametrize("given_valid", [False, True])
def test_ancestors_splits_are_repeated_on_the_same_data(samples, given_valid):
    if given_valid:
        samples = samples.assign(
            split=["test"] * 50 + ["train"] * 600 + ["valid"] * 200 + ["test"] * 150
        )
    (expected,) = make_splits(samples)
    exposures = np.array([Exposure.__members__.get(name.upper(), 0) for name in expected])
    np.testing.assert_array_equal(make_splits(samples, exposures)[0], expected)


@pytest.mark.parametrize("folds", [None, 3, "subjects", "given"])
def test_samples_that_trained_an_ancestor_are_not_tested_or_calibrated_on(samples, folds):
    samples = samples[50:450]
    if folds == "given":
        folds = None
        samples = samples.assign(split=np.repeat(["train", "test", "calibration", "valid"] * 20, 5))
    exposures = np.where(np.arange(400) < 200, Exposure.TRAIN, Exposure.NONE)
    for splits in make_splits(samples, exposures, folds=folds):
        assert not {"test", "calibration"} & set(splits[:200])
        assert {"test", "calibration"} <= set(splits[200:])


def test_no_new_sample_to_test_names_the_cause(samples):
    with pytest.raises(RelageError, match="1000 shaped the init_from model"):
        make_splits(samples, np.full(1000, Exposure.TRAIN))

import faiss
import numpy as np
import pytest
import torch
from support import SYNTHETIC, read_metrics, read_predictions, run_training
from test_retrieval import make_queries

from relage import Predictor
from relage.retrieval.index import ReferenceIndex

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("precision", ["auto", "fp16"])
@pytest.mark.parametrize("devices", [1, 2])
def test_cuda_training_learns_and_matches_cpu_prediction(devices, precision, tmp_path):
    if torch.cuda.device_count() < devices:
        pytest.skip("needs two GPUs")
    hardware = [f"trainer.devices={devices}", f"trainer.precision={precision}"]
    run = run_training(
        tmp_path, *SYNTHETIC, "trainer.accelerator=cuda", *hardware, "dar.encoder=bank"
    )
    test = read_predictions(run, "test")
    assert read_metrics(run)["test/mae"] < (test["age"] - test["age"].median()).abs().mean()
    for device in ("cuda", "cpu"):
        estimates = [
            face.estimate for face in Predictor.load(run, device=device).predict(test["path"])
        ]
        assert np.abs(estimates - test["estimate"]).mean() < 0.3


@pytest.mark.skipif(not faiss.get_num_gpus(), reason="needs faiss-gpu")
def test_gpu_index_matches_cpu_index():
    bank, (keys, ages, groups) = make_queries(600, 1), make_queries(100, 2)
    on_gpu, on_cpu = (
        ReferenceIndex(*bank, gpu=gpu).find_nearest(keys, ages.round(), groups, 12)
        for gpu in (0, None)
    )
    np.testing.assert_array_equal(on_gpu, on_cpu)


@pytest.mark.parametrize("option", ["trainer.compile=true", "trainer.inference_batch_size=7"])
def test_cuda_training_learns_with(option, tmp_path, monkeypatch):
    monkeypatch.setattr("relage.data.views.get_free_memory", lambda device: 0)  # so it prefetches
    overrides = ["trainer.accelerator=cuda", "trainer.precision=auto", "dar.rounds=0", option]
    test = read_predictions(run := run_training(tmp_path, *SYNTHETIC, *overrides), "test")
    assert read_metrics(run)["test/mae"] < (test["age"] - test["age"].median()).abs().mean()

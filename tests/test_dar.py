from math import log

import pytest
import torch
from support import fit_and_read_history
from task_cases import BASELINE_BIAS, DAR_LOSS, make_task, make_task_datamodule

from relage.data.batch import Batch
from relage.instantiate import call_target
from relage.nets.pair import PairOutput
from relage.tasks.dar import DarTask


def test_loss_terms_match_hand_computation():
    """A query of 31 has references of 30 and 34: differences of 1 and −3, the latter's class −1."""
    outputs = PairOutput(
        logits=torch.tensor([[[0.25, 0.25, 0.5], [0.2, 0.4, 0.4]]]).log(),
        differences=torch.tensor([[2.0, -1.0]]),
        weights=None,
        estimate=torch.tensor([33.0]),
        reference_ages=torch.tensor([[30.0, 34.0]]),
        reversed_differences=torch.tensor([[-4.0, 3.0]]),
    )
    batch = Batch(inputs=None, ages=torch.tensor([31.0]), age_stds=None, subjects=None)

    def compute_terms(distance):
        loss = call_target(DAR_LOSS | {"distance": distance})
        return loss.compute_terms(outputs, batch, torch.tensor([-1.0, 0, 1]))

    terms = compute_terms("squared")
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(
        {
            "age": 2**2,
            "cross_entropy": -(log(0.5) + log(0.2)) / 2,
            "mean": ((0.25 - 1) ** 2 + (0.2 + 3) ** 2) / 2 / 2,
            "variance": ((0.75 - 0.25**2) + (0.6 - 0.2**2)) / 2,
            "difference": (1**2 + 2**2) / 2,
            "reversed": (3**2 + 0) / 2,
        }
    )
    assert compute_terms("absolute")["difference"] == (1 + 2) / 2
    assert compute_terms("huber")["difference"] == (0.5 + 1.5) / 2


def test_dar_corrects_baseline_with_known_bias(tmp_path):
    torch.manual_seed(0)
    datamodule = make_task_datamodule(tmp_path, (800, 200, 1), uses_bank=False, batch_size=64)
    history = fit_and_read_history(make_task(DarTask), datamodule, tmp_path, epochs=15)
    assert history[-1]["valid_mae"] < 0.3 * BASELINE_BIAS

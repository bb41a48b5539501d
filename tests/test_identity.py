from math import cos, exp, log

import pytest
import torch
from task_cases import make_task
from torch import nn

from relage.data.batch import Batch
from relage.tasks.identity import IdentityTask


def test_arcface_margin_is_in_radians():
    task = make_task(IdentityTask, embedding_dim=2, subject_count=2, scale=3, margin=0.5)
    task.model.net, task.arcface.weight.data = nn.Identity(), torch.eye(2)
    angle, inputs = torch.pi / 4, torch.ones(1, 1, 2)  # at this angle to both subjects
    batch = Batch(inputs=inputs, ages=None, age_stds=None, subjects=torch.tensor([0]))
    expected = log(1 + exp(3 * (cos(angle) - cos(angle + 0.5))))
    assert task.compute_loss(batch).loss.item() == pytest.approx(expected)

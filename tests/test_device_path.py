"""Training steps on meta tensors, which have no values, so any read by the host fails."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from support import make_split_labels
from task_cases import DAR_LOSS, PAIR, REGRESSOR, TASK_CONFIGS, make_task, make_task_datamodule
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import relage
from relage.config_paths import CONF
from relage.data.datamodule import FaceDataModule, PrefetchingLoader
from relage.data.views import AugmentedViews, CachedViews
from relage.settings.training import AugmentSettings
from relage.tasks.bar import BarTask
from relage.tasks.dar import DarTask
from relage.tasks.optimization import OptimizationConfig, build_optimizer
from relage.tasks.uncertainty import UncertaintyTask

META = torch.device("meta")


class ForbidSynchronization(TorchDispatchMode):
    """Rejects a blocking copy to the device, mixed devices, and random numbers of the host."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        inputs, outputs = (
            {each.device.type for each in tree_leaves(tree) if torch.is_tensor(each) and each.ndim}
            for tree in ((args, kwargs), result)
        )
        assert kwargs.get("non_blocking") or len(inputs | outputs) < 2, function
        assert torch.Tag.nondeterministic_seeded not in function.tags or "cpu" not in outputs, (
            function
        )
        return result


@pytest.fixture(autouse=True)
def _no_autocast(monkeypatch):
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)  # meta has none


@pytest.fixture(params=[0, 10**9], ids=["prefetched", "resident"])
def free_memory(request, monkeypatch):
    monkeypatch.setattr("relage.data.views.get_free_memory", lambda device: request.param)
    return request.param


def run_steps(task, datamodule, optimizer="torch.optim.AdamW"):
    """Do what Lightning does for each batch, and return the loader."""
    trainer = Mock(
        global_rank=0, world_size=1, overfit_batches=0, global_step=0, log_every_n_steps=10
    )
    trainer.strategy.root_device = META
    task.to(META).trainer = datamodule.trainer = trainer
    config = OptimizationConfig(optimizer={"_target_": optimizer, "foreach": True}, lr=1e-3)
    optimizer, loader = build_optimizer(task, config, {}), datamodule.train_dataloader()
    batches = iter(loader)
    with ForbidSynchronization():
        for _ in range(2):
            batch = datamodule.transfer_batch_to_device(next(batches), META, 0)
            batch = datamodule.on_after_batch_transfer(batch, 0)
            task.training_step(batch, 0).backward()
            optimizer.step()
            task.validation_step(batch, 0)
    assert all(p.grad.is_meta for p in task.parameters() if p.requires_grad)
    return loader


@pytest.mark.parametrize(
    "operation",
    [
        lambda values: values.sum().item(),
        lambda values: values[values > 0],
        lambda values: values[torch.arange(2)],
        lambda values: torch.ones(4).to(META),
        lambda values: torch.rand(4),
    ],
)
def test_the_check_detects_synchronization(operation):
    values = torch.ones(4, device=META)
    with pytest.raises((AssertionError, RuntimeError)), ForbidSynchronization():
        operation(values)


@pytest.mark.parametrize("task_class", TASK_CONFIGS)
def test_each_task_trains_without_waiting(task_class, free_memory, tmp_path):
    datamodule = make_task_datamodule(tmp_path, uses_bank=False if task_class is DarTask else None)
    loader = run_steps(make_task(task_class), datamodule)
    assert isinstance(loader, PrefetchingLoader) is (free_memory == 0)


@pytest.mark.parametrize("head", [file.stem for file in sorted((CONF / "head").glob("*.yaml"))])
def test_each_head_trains_on_ranges_without_waiting(head, tmp_path):
    config = relage.compose_config(["data=synthetic", f"head={head}"])
    regressor = REGRESSOR | {
        "head": dict(config.head),
        "uncertainty": TASK_CONFIGS[UncertaintyTask]["regressor"]["uncertainty"],
    }
    datamodule = make_task_datamodule(tmp_path)
    labels = datamodule.splits["train"]
    vars(labels).update(
        age_bounds=labels.ages[:, None] + np.float32([-4, 5]),
        attributes={"gender": labels.rows % 2},
    )
    run_steps(make_task(UncertaintyTask, regressor=regressor), datamodule)


def test_dar_trains_from_a_bank_with_ranger_without_waiting(tmp_path):
    task = make_task(DarTask, pair=PAIR | {"sees": "shuffled_faces", "dropout": 0.1}, loss=DAR_LOSS)
    task.bank = torch.zeros(120, 4, device=META)
    run_steps(task, make_task_datamodule(tmp_path, uses_bank=True), "pytorch_optimizer.Ranger")


def test_crops_are_augmented_without_waiting(free_memory, tmp_path):
    np.save(tmp_path / "crops.npy", np.zeros((40, 32, 32, 3), np.uint8))
    augment = AugmentSettings(**{**relage.compose_config(["data=synthetic"]).augment, "erase": 0.2})
    splits = {"train": make_split_labels(np.arange(40), np.full(40, 30))}
    source = AugmentedViews(tmp_path / "crops.npy", 1, augment)
    encoder = {"architecture": {"name": "resnet18", "size": 32, "taps": []}, "tune": "all"}
    task = make_task(BarTask, encoder=encoder, feature_dim=512)
    run_steps(task, FaceDataModule(source, splits, batch_size=20))


def test_resident_inputs_equal_those_of_the_files(tmp_path, monkeypatch):
    features, rng = np.float32(np.arange(2 * 9 * 3).reshape(2, 9, 3)), np.random.default_rng(0)
    files = [[tmp_path / f"{view}-{part}.npy" for part in range(2)] for view in range(2)]
    for view_files, view_features in zip(files, features, strict=True):
        for file, rows in zip(view_files, np.split(view_features, [4]), strict=True):
            np.save(file, rows)
    monkeypatch.setattr("relage.data.views.get_free_memory", lambda device: 10**9)
    monkeypatch.setattr("relage.data.views.UPLOAD_BYTES", 20)
    source, rows = CachedViews(files, 2), rng.permutation(9)
    source.keep_on_device(torch.device("cpu"))
    views = source.choose_views(rows.shape, rng)
    assert source.resident is not None
    np.testing.assert_array_equal(source.load(rows, views), features[views, rows[:, None]])

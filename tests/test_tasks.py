"""The tasks and the DataModule under a plain Trainer, with none of relage's pipeline."""

import pandas as pd
import pytest
import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from task_cases import make_task, make_task_datamodule
from torch import nn

from relage.nets.backbone import Backbone
from relage.tasks.bar import BarTask
from relage.tasks.dar import DarTask
from relage.tasks.identity import IdentityTask
from relage.tasks.uncertainty import UncertaintyTask

QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}
pytestmark = pytest.mark.filterwarnings("ignore:::pytorch_lightning")


@pytest.mark.parametrize(
    ("task_class", "uses_bank"),
    [
        (BarTask, None),
        (UncertaintyTask, None),
        (DarTask, False),
        (DarTask, True),
        (IdentityTask, None),
    ],
)
def test_task_runs_under_plain_trainer(task_class, uses_bank, tmp_path):
    torch.manual_seed(0)
    task, datamodule = make_task(task_class), make_task_datamodule(tmp_path, uses_bank=uses_bank)
    monitor = task.monitor or "valid_loss"
    checkpoint = ModelCheckpoint(monitor=monitor)
    callbacks = [EarlyStopping(monitor, patience=2, min_delta=1000), checkpoint]
    trainer = Trainer(max_epochs=20, logger=CSVLogger(tmp_path), callbacks=callbacks, **QUIET)
    trainer.fit(task, datamodule)
    logged = pd.read_csv(f"{trainer.log_dir}/metrics.csv")
    assert logged["train_loss"].count() == logged[monitor].count() == 3
    first_loss, _, last_loss = logged["train_loss"].dropna()
    assert last_loss < first_loss

    restored = task_class.load_from_checkpoint(checkpoint.best_model_path, weights_only=True)
    assert restored.config == task.config
    (valid_metrics,) = trainer.validate(restored, datamodule, verbose=False)
    assert valid_metrics[monitor] == pytest.approx(logged[monitor].min())
    (test_metrics,) = trainer.test(restored, datamodule, verbose=False)
    predictions = torch.cat(trainer.predict(restored, datamodule))
    if task_class is IdentityTask:
        assert (predictions.shape, list(test_metrics)) == ((40, 4), ["test_loss"])
    else:
        errors = predictions.numpy() - datamodule.splits["test"].ages
        assert test_metrics["test_mae"] == pytest.approx(abs(errors).mean())


def test_checkpoint_restores_trained_encoder(tmp_path):
    encoder = {"architecture": {"name": "test_resnet", "size": 32, "taps": []}, "tune": "all"}
    task = make_task(BarTask, encoder=encoder, feature_dim=96).eval()
    task.model.suffix = Backbone(task.config.encoder.architecture).eval()
    trainer = Trainer(logger=False, **QUIET)
    trainer.strategy.connect(task)
    trainer.save_checkpoint(tmp_path / "task.ckpt")
    restored, pixels = (
        BarTask.load_from_checkpoint(tmp_path / "task.ckpt"),
        255 * torch.rand(2, 1, 3, 32, 32),
    )
    torch.testing.assert_close(restored.eval()(pixels).mean, task(pixels).mean, rtol=0, atol=0)


def test_datamodule_serves_foreign_module(tmp_path):
    class LinearRegression(LightningModule):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 1)

        def training_step(self, batch):
            return (10 * self.linear(batch.inputs[:, 0])[:, 0] - batch.ages).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 2e-4)

    torch.manual_seed(0)
    module = LinearRegression()
    trainer = Trainer(max_epochs=10, logger=False, enable_checkpointing=False, **QUIET)
    trainer.fit(module, make_task_datamodule(tmp_path))
    assert module.linear.weight[0].tolist() == pytest.approx([1, 0, 0, 0], abs=0.15)


def test_training_batches_depend_only_on_seed_and_epoch(tmp_path):
    def list_ages(epoch, seed):
        loader = make_task_datamodule(tmp_path, seed=seed).train_dataloader()
        loader.sampler.set_epoch(epoch)
        return torch.cat([batch.ages for batch in loader]).tolist()

    assert list_ages(1, 0) == list_ages(1, 0)
    assert list_ages(1, 0) not in (list_ages(2, 0), list_ages(1, 1))
    assert sorted(list_ages(1, 0)) == sorted(list_ages(2, 0))


@pytest.mark.parametrize(
    "limit", [{"max_epochs": 2}, {"max_steps": 5}, {"max_epochs": 4, "accumulate_grad_batches": 3}]
)
def test_cosine_schedule_ends_with_the_trainer(limit, tmp_path):
    trainer = Trainer(logger=False, enable_checkpointing=False, **limit, **QUIET)
    trainer.fit(make_task(BarTask), make_task_datamodule(tmp_path))
    assert trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(0, abs=1e-12)

"""relage's Trainer: epoch selection, signals, and batch norm across ranks."""

import os
import signal
import sys
from functools import partial

import pytest
import torch
from ddp_cases import send_job_signals
from omegaconf import OmegaConf
from support import ROOT, fit_and_read_history
from task_cases import make_task, make_task_datamodule
from torch import nn

from relage.nets.backbone import Backbone
from relage.settings.model import BackboneSpec
from relage.tasks.bar import BarTask
from relage.training.distributed import run_on_ranks
from relage.training.options import TrainerOptions
from relage.training.plugins import SyncBatchNormPlugin

CONFIGURED_BACKBONES = {
    network["name"]
    for config in map(OmegaConf.load, (ROOT / "conf" / "backbone").glob("*.yaml"))
    for network in [config, *config.get("partners", [])]
    if "name" in network
}


@pytest.fixture
def install_handler():
    originals = {number: signal.getsignal(number) for number in signal.Signals}
    modified = []
    yield lambda number, handler: modified.append(number) or signal.signal(number, handler)
    for number in modified:
        signal.signal(number, originals[number])


def script_validation(task, scores):
    """Report `scores` as the validation MAE, and return the list of each epoch's weights."""
    weights = []

    def log_score():
        task.log("valid_mae", float(scores[task.current_epoch]))
        weights.append({key: value.clone() for key, value in task.state_dict().items()})

    task.on_validation_epoch_end = log_score
    return weights


@pytest.mark.parametrize(("patience", "epoch_count", "best_epoch"), [(None, 7, 5), (2, 4, 1)])
def test_early_stopping_and_best_epoch(patience, epoch_count, best_epoch, tmp_path):
    task, datamodule = make_task(BarTask), make_task_datamodule(tmp_path)
    weights = script_validation(task, [5, 3, 3, 4, 4, 1, 2])
    history = fit_and_read_history(task, datamodule, tmp_path, epochs=7, patience=patience)
    assert len(history) == epoch_count
    torch.testing.assert_close(task.state_dict(), weights[best_epoch], rtol=0, atol=0)

    # A restart after the last epoch repeats only that epoch, with the same result.
    restarted = make_task(BarTask)
    repeated_epochs = script_validation(restarted, [5, 3, 3, 4, 4, 1, 2])
    assert (
        fit_and_read_history(restarted, datamodule, tmp_path, epochs=7, patience=patience)
        == history
    )
    assert len(repeated_epochs) == 1
    torch.testing.assert_close(restarted.state_dict(), task.state_dict(), rtol=0, atol=0)


def test_requeue_signals_reach_their_handlers_during_training(install_handler, tmp_path):
    """submitit bypasses SIGTERM, and exits on SIGUSR2 once it has requeued the job."""
    received = []
    install_handler(signal.SIGTERM, lambda number, _: received.append(number))
    install_handler(signal.SIGUSR2, lambda *_: sys.exit(-1))
    task, signals = make_task(BarTask), {1: signal.SIGTERM, 3: signal.SIGUSR2}
    task.on_train_epoch_start = lambda: os.kill(os.getpid(), signals.get(task.current_epoch, 0))
    with pytest.raises(SystemExit, match="-1"):
        fit_and_read_history(task, make_task_datamodule(tmp_path), tmp_path, epochs=5)
    assert (received, task.current_epoch) == ([signal.SIGTERM], 3)


def test_ranks_leave_signals_to_their_parent(install_handler):
    received = []
    install_handler(signal.SIGHUP, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGUSR2):
        install_handler(number, lambda number, _: received.append(number))
    handlers = {number: signal.getsignal(number) for number in signal.Signals}
    run_on_ranks(2, "test", send_job_signals)
    assert set(received) == {signal.SIGTERM, signal.SIGUSR2}
    assert {number: signal.getsignal(number) for number in signal.Signals} == handlers


@pytest.mark.parametrize(
    "name",
    [*sorted(CONFIGURED_BACKBONES), "test_efficientnet", "mobilenetv3_small_050", "regnetx_002"],
)
def test_sync_batchnorm_preserves_function_before_during_and_after(name):
    spec, plugin = BackboneSpec(name=name, size=64, taps=()), SyncBatchNormPlugin()
    with torch.device("meta"):  # the large networks have no batch norm, and need no weights
        backbone = Backbone(spec)
    batch_norms = [layer for layer in backbone.modules() if isinstance(layer, nn.BatchNorm2d)]
    if not batch_norms:
        layers = list(backbone.modules())
        assert list(plugin.apply(backbone).modules()) == layers
        return
    backbone, pixels = Backbone(spec).eval(), 255 * torch.rand(4, 3, 64, 64)
    layers, expected = list(backbone.modules()), backbone(pixels)
    plugin.apply(backbone)
    assert sum(isinstance(layer, nn.SyncBatchNorm) for layer in backbone.modules()) == len(
        batch_norms
    )
    torch.testing.assert_close(backbone(pixels), expected)
    backbone.train()(pixels)  # updates the running statistics
    trained = backbone.eval()(pixels)
    assert not torch.equal(trained, expected)
    assert list(plugin.revert(backbone).modules()) == layers
    torch.testing.assert_close(backbone(pixels), trained)


@pytest.mark.parametrize(("mode", "is_compiled"), [(True, True), ("auto", False), (False, False)])
def test_compiled_task_learns_under_its_own_weight_names(mode, is_compiled, tmp_path, monkeypatch):
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=record_graph))
    task, options = make_task(BarTask), TrainerOptions(compile=mode)
    names = set(task.state_dict())
    history = fit_and_read_history(
        task, make_task_datamodule(tmp_path), tmp_path, epochs=3, trainer=options
    )
    assert bool(graphs) is is_compiled
    assert history[-1]["train_loss"] < history[0]["train_loss"]
    assert set(task.state_dict()) == names

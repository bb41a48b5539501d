"""Contenders that estimate ages from aligned crops, all with one trained model."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from benchmarks.harness import read_clock
from benchmarks.workload import Measurement, Workload
from relage import Predictor
from relage.cache.stage import CachedFile
from relage.devices import RequestedPrecision
from relage.hardware import Hardware
from relage.inference.serialization import SavedModel
from relage.nets.augment import to_pixels
from relage.nets.backbone import Backbone
from relage.nets.stochastic import SampledDropout
from relage.pipeline.stages.features import ExtractFeaturesStage, View
from relage.pipeline.stages.model_artifacts import ModelArtifacts
from relage.precision import disable_autocast

SMALL_COUNT, LARGE_COUNT, MONTE_CARLO_SAMPLES = 16, 384, 20
HARDWARE = Hardware.resolve()


def _load_crops(predictor: Predictor, paths: pd.Series) -> Tensor:
    crops = np.stack([predictor.crops(path)[0] for path in paths])
    return torch.from_numpy(crops).to(HARDWARE.get_device())


def _load_test_data(workload: Workload, count: int) -> tuple[Predictor, Tensor, np.ndarray]:
    """Return the model, and the crops and ages of its test samples, repeated up to `count`."""
    predictor = Predictor.load(workload.run, precision=HARDWARE.precision)  # in PyTorch
    test = pd.read_csv(workload.run / "predictions.csv").query("split == 'test'")[:count]
    rows = [row % len(test) for row in range(count)]
    return predictor, _load_crops(predictor, test["path"])[rows], test["age"].to_numpy()[rows]


def _time_estimates(estimate_ages: Callable[[], Tensor], ages: np.ndarray) -> Iterator[Measurement]:
    while True:
        with torch.inference_mode(), HARDWARE.autocast():
            start_time, estimates = read_clock(), estimate_ages()
        yield Measurement(read_clock() - start_time, estimates.cpu().numpy() - ages)


def time_one_round(workload: Workload) -> Iterator[Measurement]:
    predictor, crops, ages = _load_test_data(workload, SMALL_COUNT)
    assert predictor.estimator.model.refiner is not None
    del predictor.estimator.model.refiner.rounds[1:]
    return _time_estimates(lambda: predictor.estimator.model(crops).estimate, ages)


def time_references_through_backbone(workload: Workload) -> Iterator[Measurement]:
    predictor, crops, ages = _load_test_data(workload, SMALL_COUNT)
    model: Any = predictor.estimator.model
    del model.refiner.rounds[1:]
    train = pd.read_csv(workload.run / "splits.csv").query("split == 'train'")
    bank, (dar,) = _load_crops(predictor, train["path"]), model.refiner.rounds

    def estimate_ages() -> Tensor:
        prefix_outputs = model.prefix(to_pixels(crops))[:, None]
        for indices in (
            model.forward_from_prefix(prefix_outputs).rounds[0].references.flatten().split(32)
        ):
            features = model.prefix(to_pixels(bank[indices]))
            with disable_autocast(features.device):
                dar.codes[indices] = dar.net.embed_features(features)
        return model.forward_from_prefix(prefix_outputs).estimate

    return _time_estimates(estimate_ages, ages)


def time_monte_carlo(workload: Workload) -> Iterator[Measurement]:
    predictor, crops, ages = _load_test_data(workload, SMALL_COUNT)
    predictor.estimator.model.refiner = None
    return _time_estimates(lambda: predictor.estimator.model(crops).estimate, ages)


class DropoutRegressor(nn.Module):
    """The same BAR as other libraries take it: image to age, with one `nn.Dropout`."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        net = predictor.estimator.model.get_submodule("members.0.net")
        self.backbone, self.head = predictor.estimator.model.prefix, net.get_submodule("head")
        layers = [
            nn.Dropout(layer.rate) if isinstance(layer, SampledDropout) else layer
            for layer in net.get_submodule("trunk").children()
        ]
        self.trunk = nn.Sequential(net.get_submodule("standardise.0"), *layers)

    def forward(self, crops: Tensor) -> Tensor:
        features = self.backbone(to_pixels(crops))
        with disable_autocast(crops.device):
            hidden = self.trunk(features)
            return self.head.estimate(self.head(hidden)).mean[:, None]  # type: ignore[operator]


def time_torch_uncertainty(workload: Workload) -> Iterator[Measurement]:
    from torch_uncertainty.models import mc_dropout

    predictor, crops, ages = _load_test_data(workload, SMALL_COUNT)
    model = mc_dropout(
        DropoutRegressor(predictor), MONTE_CARLO_SAMPLES, False, False, "regression", False
    )
    return _time_estimates(lambda: model.eval()(crops).view(MONTE_CARLO_SAMPLES, -1).mean(0), ages)


def time_lightning_uq_box(workload: Workload) -> Iterator[Measurement]:
    # Its Laplace methods, which are not used here, import a decorator that torch has dropped.
    with patch("torch.jit.script", lambda function: function, create=True):
        from lightning_uq_box.uq_methods import MCDropoutRegression

    predictor, crops, ages = _load_test_data(workload, SMALL_COUNT)
    regressor = DropoutRegressor(predictor).eval()
    model: Any = MCDropoutRegression(regressor, MONTE_CARLO_SAMPLES, nn.MSELoss())
    # The library's method leaves batch norm in training mode, which would change the estimates.
    model.activate_dropout = regressor.trunk[-1].train
    return _time_estimates(lambda: model.predict_step(crops)["pred"].flatten(), ages)


def time_bare_backbone(workload: Workload) -> Iterator[Measurement]:
    """timm's network on prepared tensors, at the best of three batch sizes."""
    predictor, crops, _ = _load_test_data(workload, 64)
    dtype, architecture = HARDWARE.dtype, predictor.estimator.model.spec.architecture
    network = Backbone(architecture).tapped.network.to(crops.device, dtype).eval()
    inputs = (to_pixels(crops) / 255).to(dtype)

    @torch.inference_mode()
    def time_passes(batch_size: int, passes: int) -> float:
        start_time = read_clock()
        for batch in inputs.split(batch_size) * passes:
            network(batch)
        return read_clock() - start_time

    best_batch_size = min(
        (16, 32, 64), key=lambda size: min(time_passes(size, 1), time_passes(size, 1))
    )
    while True:
        yield Measurement(time_passes(best_batch_size, LARGE_COUNT // 64))


def time_feature_extraction(workload: Workload) -> Iterator[Measurement]:
    """The whole stage, including the loading of its backbone."""
    _, crops, _ = _load_test_data(workload, LARGE_COUNT)
    directory, hardware = Path(tempfile.mkdtemp(dir=workload.directory)), HARDWARE
    np.save(directory / "crops.npy", crops.cpu().numpy())
    backbone = ModelArtifacts.from_saved(SavedModel.open(workload.run)).backbone
    assert backbone is not None
    source = CachedFile(directory / "crops.npy", "")
    stage = ExtractFeaturesStage(
        source=source,
        view=View(0),
        backbone=backbone,
        precision=hardware.get_prefix_precision(backbone.architecture, 0),
        hardware=hardware,
    )
    while True:
        start_time = read_clock()
        stage.build(directory)
        yield Measurement(read_clock() - start_time)


def time_predictor_on_crops(workload: Workload) -> Iterator[Measurement]:
    _, crops, _ = _load_test_data(workload, LARGE_COUNT)
    predictor = Predictor.load(workload.run, detect=False)
    arrays = crops.cpu().numpy()
    while True:
        start_time = read_clock()
        predictor.predict(arrays)
        yield Measurement(read_clock() - start_time)


def _time_single_photos(workload: Workload, precision: RequestedPrecision) -> Iterator[Measurement]:
    predictor, paths = (
        Predictor.load(workload.run, precision=precision),
        workload.labels["path"][::40],
    )
    predictor.predict(paths[0])
    while True:
        start_time = read_clock()
        for path in paths:
            predictor.predict(path)
        yield Measurement((read_clock() - start_time) / len(paths))


def time_loaded_predictor(workload: Workload) -> Iterator[Measurement]:
    return _time_single_photos(workload, "auto")


def time_loaded_fp32_predictor(workload: Workload) -> Iterator[Measurement]:
    return _time_single_photos(workload, "fp32")

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from threading import Barrier

import pytest
import timm
import torch
from timm.layers.activations import QuickGELU
from torch import nn
from torch.nn import functional as F

from relage import RelageError
from relage.hardware import Hardware
from relage.nets.backbone import Backbone, FeatureExtractor, IntermediateLayers
from relage.nets.encoder import split_backbone
from relage.nets.inference_optimization import ClassTokenOnly, optimize_for_inference
from relage.settings.model import BackboneSpec, NetworkSpec

SPEC_WITH_PARTNER = BackboneSpec(
    name="test_resnet",
    size=48,
    taps=(),
    partners=[NetworkSpec(name="test_vit", size=32, taps=(-2,))],
)


def find_modules(network, cls):
    return [name for name, module in network.named_modules() if isinstance(module, cls)]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.1)])
@pytest.mark.parametrize(
    ("taps", "remove", "class_token_blocks"),
    [((), (), ["blocks.5"]), ((-1,), (), []), ((-3,), ("blocks.5",), ["blocks.4"])],
)
def test_optimized_vit_computes_the_same_features(
    taps, remove, class_token_blocks, precision, tolerance, monkeypatch
):
    monkeypatch.setattr(
        "relage.nets.backbone._create_network",
        lambda *_: timm.create_model("test_vit", num_classes=0, act_layer="quick_gelu"),
    )
    torch.manual_seed(0)
    backbone = Backbone(BackboneSpec(name="", size=160, taps=taps, remove=remove)).eval()
    pixels, hardware = 255 * torch.rand(2, 3, 160, 160), Hardware(precision=precision)
    expected = backbone(pixels)
    assert find_modules(backbone, QuickGELU)
    optimize_for_inference(backbone, hardware.dtype)
    assert not find_modules(backbone, QuickGELU)
    assert find_modules(backbone.tapped.network, ClassTokenOnly) == class_token_blocks
    with torch.inference_mode(), hardware.autocast():
        torch.testing.assert_close(backbone(pixels), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    ("name", "tune", "taps"),
    [
        ("test_resnet", 0, (-2,)),
        ("test_resnet", 2, (-2,)),
        ("test_resnet", 1, (-4, -2)),
        ("test_convnext", 3, (-4, -2)),
        ("test_resnet", "all", ()),
        ("test_vit", 1, ()),
        ("test_vit", 3, (-2, -3)),
        ("test_vit", 2, (-2, -4, -3)),
    ],
)
def test_suffix_of_prefix_equals_backbone(name, tune, taps, monkeypatch):
    if name == "test_vit":  # its dynamic input size, which CLIP does not have, cannot be traced
        monkeypatch.setattr(
            timm, "create_model", partial(timm.create_model, dynamic_img_size=False)
        )
    torch.manual_seed(0)
    backbone = Backbone(BackboneSpec(name=name, size=48, taps=taps)).eval()
    pixels = 255 * torch.rand(2, 3, 48, 48)
    prefix, suffix = split_backbone(backbone, tune)
    expected = backbone(pixels)
    assert (expected[0] - expected[1]).abs().max() > 0.01
    for module in (suffix, deepcopy(suffix)):  # the prefix rounds to fp16
        torch.testing.assert_close(module(prefix(pixels).float()), expected, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("layout", ["tokens", "NCHW", "NHWC"])
def test_tap_region_averages_only_its_cells(layout):
    grid = torch.arange(49.0).view(1, 7, 7, 1)
    outputs = {
        "tokens": torch.cat([torch.full((1, 1, 1), 1000.0), grid.flatten(1, 2)], dim=1),
        "NCHW": grid.movedim(-1, 1),
        "NHWC": grid,
    }
    taps = IntermediateLayers((), 1, layout == "NHWC", (0.29, 0.29, 0.71, 0.86))
    assert taps.pool(outputs[layout]).item() == 3.5 * 7 + 3  # rows 2 to 5, and columns 2 to 4


def test_overlapping_forward_passes_get_separate_taps():
    barrier = Barrier(4, timeout=60)

    class Rendezvous(nn.Module):
        def forward(self, inputs):
            barrier.wait()  # all threads are inside the network at once
            return inputs

    network = nn.Sequential(Rendezvous(), nn.Identity(), Rendezvous(), nn.Flatten())
    extractor = FeatureExtractor(network, IntermediateLayers(("1",), 0, False))
    with ThreadPoolExecutor(4) as pool:
        features = torch.cat(list(pool.map(extractor, torch.arange(4.0).view(4, 1, 1, 1, 1))))
    assert features.tolist() == [[value, value] for value in range(4)]


def test_tap_follows_a_replaced_block():
    network = nn.Sequential(nn.Identity(), nn.Flatten())
    extractor = FeatureExtractor(network, IntermediateLayers(("0",), 0, False))
    original_block, network[0] = network[0], nn.ReLU()
    assert extractor(-torch.ones(1, 1, 1, 1)).tolist() == [[0, 0]]
    network[0] = original_block
    assert extractor(-torch.ones(1, 1, 1, 1)).tolist() == [[-1, -1]]


def test_partner_gets_resized_input_and_its_features_come_last():
    backbone, pixels = Backbone(SPEC_WITH_PARTNER).eval(), 255 * torch.rand(2, 3, 48, 48)
    resized = F.interpolate(pixels, 32, mode="bicubic", antialias=True)
    parts = backbone.tapped(backbone.normalise(pixels)), backbone.partners[0][-1](resized)
    torch.testing.assert_close(backbone(pixels), torch.cat(parts, dim=1), atol=1e-4, rtol=0)


def test_backbone_with_partners_cannot_be_split():
    with pytest.raises(RelageError, match="partners"):
        split_backbone(Backbone(SPEC_WITH_PARTNER), 1)


@pytest.mark.parametrize(
    "spec",
    [
        SPEC_WITH_PARTNER,
        BackboneSpec(name="", custom={"_target_": "torch.nn.Flatten"}, size=16, taps=()),
    ],
)
def test_weights_file_is_rejected_where_a_network_would_ignore_it(spec):
    with pytest.raises(RelageError, match=r"backbone\.weights .* cannot be combined"):
        Backbone(spec, pretrained=True, weights="local.safetensors")


def test_window_hides_the_rest_of_the_crop_and_keeps_the_central_positions():
    window = {"left": 0.25, "top": 0.5, "side": 0.5, "size": 64}
    backbones = []
    for spec in ({"size": 160}, {"size": 48, "window": window}):
        torch.manual_seed(0)
        backbones.append(Backbone(BackboneSpec(name="test_vit", taps=(), **spec)).eval())
    whole, part = (each.tapped.network.pos_embed[0, 1:] for each in backbones)
    assert part.equal(whole.unflatten(0, (10, 10))[3:7, 3:7].flatten(0, 1))
    pixels = 255 * torch.rand(1, 3, 48, 48, requires_grad=True)
    (gradient,) = torch.autograd.grad(backbones[1](pixels)[0, 0], pixels)
    is_visible = torch.zeros(48, 48, dtype=torch.bool)
    is_visible[24:, 12:36] = True
    assert gradient[0].any(0).equal(is_visible)
    resnet = Backbone(BackboneSpec(name="test_resnet", size=48, taps=(), window=window)).eval()
    prefix, suffix = split_backbone(resnet, 1)
    torch.testing.assert_close(suffix(prefix(pixels).float()), resnet(pixels), atol=0.002, rtol=0)

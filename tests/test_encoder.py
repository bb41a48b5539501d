import pytest
import torch

from relage.errors import RelageError
from relage.nets.backbone import Backbone
from relage.nets.encoder import split_backbone
from relage.settings.model import BackboneSpec

VIT = "vit_tiny_patch16_224"


def make_backbone(name, taps=()):
    torch.manual_seed(0)
    return Backbone(BackboneSpec(name=name, size=32, taps=taps)).eval()


@pytest.mark.parametrize("tune", [0, 1, 2, "all"])
@pytest.mark.parametrize("name", ["test_resnet", VIT])
def test_suffix_after_prefix_equals_the_backbone(name, tune):
    backbone, pixels = make_backbone(name, taps=[-1]), 255 * torch.rand(2, 3, 32, 32)
    expected = backbone(pixels)
    prefix, suffix = split_backbone(backbone, tune)
    tolerance = 1e-2 * expected.abs().mean().item()  # the prefix's output is rounded to fp16
    torch.testing.assert_close(suffix(prefix(pixels).float()), expected, rtol=0, atol=tolerance)
    assert not set(prefix.parameters()) & set(suffix.parameters())


def test_suffix_holds_only_the_last_blocks_and_the_layers_after_them():
    backbone = make_backbone(VIT)
    network = backbone.tapped.network
    expected = {*network.blocks[-2:].parameters(), *network.norm.parameters()}
    assert set(split_backbone(backbone, 2).suffix.parameters()) == expected


def test_invalid_split_point_is_rejected():
    with pytest.raises(RelageError, match="at most 11 blocks"):
        split_backbone(make_backbone(VIT), 12)


def test_frozen_tap_of_unknown_dimension_is_rejected():
    backbone = make_backbone("test_resnet", [1])
    del backbone.tapped.network.feature_info
    with pytest.raises(RelageError, match="freezes layer1"):
        split_backbone(backbone, 1)


def test_untraceable_backbone_is_rejected():
    """`test_vit` has a dynamic image size, so its control flow depends on the input."""
    with pytest.raises(RelageError, match=r"can't be split after blocks\.4"):
        split_backbone(make_backbone("test_vit"), 1)

"""In-place rewrites that speed up a frozen network and preserve its function."""

import torch
from timm.layers import Mlp
from timm.layers.activations import QuickGELU
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from relage.nets.backbone import FeatureExtractor

QUICK_GELU_SLOPE = 1.702


@torch.no_grad()
def optimize_for_inference(network: nn.Module, dtype: torch.dtype) -> None:
    """Rewrite `network` to run under autocast to `dtype`. It cannot be trained or saved after."""
    for module in list(network.modules()):
        if type(module) is Mlp and isinstance(module.act, QuickGELU):
            _fold_quick_gelu(module)
        elif isinstance(module, FeatureExtractor):
            _skip_last_patch_tokens(module)
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Conv2d):
            module.to(dtype)  # autocast would cast the weights for every batch


def _fold_quick_gelu(mlp: Mlp) -> None:
    """x·σ(kx) = SiLU(kx) / k, and the adjacent linear layers absorb k."""
    if isinstance(mlp.norm, nn.Identity):
        for parameter in mlp.fc1.parameters():
            parameter.mul_(QUICK_GELU_SLOPE)
        mlp.fc2.weight.div_(QUICK_GELU_SLOPE)
        mlp.act = nn.SiLU(inplace=True)


class ClassTokenOnly(nn.Module):
    """A ViT block that runs its MLP on the class token only, and returns [batch, 1, dim]."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.block = block

    def forward(self, tokens: Tensor) -> Tensor:
        block = self.block
        token = tokens[:, :1] + block.ls1(block.attn(block.norm1(tokens))[:, :1])
        return token + block.ls2(block.mlp(block.norm2(token)))


def _skip_last_patch_tokens(extractor: FeatureExtractor) -> None:
    """The patch tokens of a ViT's last block are unused, unless that block is a tap."""
    vit = extractor.network
    if type(vit) is VisionTransformer and vit.global_pool == "token":
        for index, block in reversed(list(enumerate(vit.blocks))):
            if f"blocks.{index}" in extractor.taps.blocks:
                return
            if type(block) is Block:
                vit.blocks[index] = ClassTokenOnly(block)
            if type(block) is not nn.Identity:  # Identity replaces a removed block
                return

"""The trainable modules of one stage."""

from torch import Tensor, nn


class EncoderWithHead[Net: nn.Module](nn.Module):
    """A stage's instance of the backbone's suffix, and the network that reads its features.

    Args:
        suffix: The trainable part of the backbone, or `nn.Identity()` if all of it is frozen.
        net: A regressor, a pair network or an embedder.
    """

    def __init__(self, suffix: nn.Module, net: Net) -> None:
        super().__init__()
        self.suffix = suffix
        self.net = net

    def encode(self, prefix_outputs: Tensor) -> Tensor:
        """Map `[batch, views, ...]` to fp32 features, `[batch, views, feature_dim]`."""
        features = self.suffix(prefix_outputs.flatten(0, 1)).float()
        return features.view(prefix_outputs.shape[0], prefix_outputs.shape[1], features.shape[1])

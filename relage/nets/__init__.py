"""PyTorch modules with no dependency on Lightning."""

"""The Lightning Trainer, its callbacks and the distributed launch."""

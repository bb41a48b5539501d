"""The LightningModules. Each runs under any Trainer."""

"""The subcommands of `relage`, one module each, and their integration with Hydra."""

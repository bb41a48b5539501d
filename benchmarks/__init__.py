"""relage against its baselines. docs/speed.md has the method and the results."""

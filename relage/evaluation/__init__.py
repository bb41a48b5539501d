"""Metrics and statistics, all computed from the prediction table."""

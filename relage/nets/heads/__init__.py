"""Age heads, one per module."""

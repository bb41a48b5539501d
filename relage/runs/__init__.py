"""The run directory: its layout, its reader and its writer."""

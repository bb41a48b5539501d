"""Reports as HTML, CSV, LaTeX and PDF, and W&B logging."""

"""`gallery.html`, the only page that shows faces and file names."""

import io
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from relage.age_labels import format_age_range
from relage.reporting.report import TEMPLATES, make_data_uri
from relage.runs.layout import RunRecord

LABEL_ERRORS, LABEL_ERROR_COUNT = "Likeliest label errors", 20


class Reference(NamedTuple):
    """A reference that the DAR compared with a test sample."""

    pixels: np.ndarray  # [size, size, 3], uint8
    age: float
    weight: float
    difference: float  # the predicted age of the test sample minus `age`, in years


class GalleryExample(NamedTuple):
    """A held-out sample, shown under the heading `category`."""

    category: str
    pixels: np.ndarray  # [size, size, 3], uint8
    row: dict[Any, Any]  # of the prediction table; under `LABEL_ERRORS`, also `label_error_score`
    references: list[Reference]


def write_gallery(file: Path, examples: list[GalleryExample], record: RunRecord) -> None:
    """Write the `examples` that `record` permits as an HTML file that only its owner can read."""
    categories = defaultdict(list)
    for example in examples:
        if record.reports_test or example.row["split"] != "test":
            categories[example.category].append(example)
    # With several folds, a sample can be a candidate both as a test and as a validation sample.
    by_path = {example.row["path"]: example for example in categories.pop(LABEL_ERRORS, [])}
    label_errors = sorted(by_path.values(), key=lambda example: -example.row["label_error_score"])
    html = TEMPLATES.get_template("gallery.html").render(
        categories=categories,
        label_errors=label_errors[:LABEL_ERROR_COUNT],
        debug_reason=record.debug,
        encode_image=_encode_image,
        format_label=_format_label,
    )
    file.touch(0o600)
    file.chmod(0o600)  # `touch` does not change the mode of an existing file
    file.write_text(html, "utf-8", "backslashreplace")


def _format_label(row: dict[Any, Any]) -> str:
    if np.isnan(row.get("age_min", np.nan)):
        return f"{row['age']:g}"
    return format_age_range(row["age_min"], row["age_max"])


def _encode_image(pixels: np.ndarray, size: int) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels).resize((size, size)).save(buffer, "JPEG", quality=85)
    return make_data_uri(buffer.getvalue(), "jpeg")

"""The result for one face, and the choice of its status."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from relage.faces.crop import Box, Crop
from relage.inference.spec import Columns

Status = Literal[
    "ok", "tiny", "unfamiliar", "blurred", "occluded", "misaligned", "no_face", "unreadable"
]

MIN_FACE_PIXELS = 32
MIN_SHARPNESS, MIN_MOUTH_CONTRAST = 0.53, 0.3  # see `CropQuality`
# Of the detector on the aligned face. An image is rarely rotated, so that needs more evidence.
MIN_UPRIGHT_SCORE, MIN_ROTATED_SCORE = 0.75, 0.89


@dataclass(frozen=True)
class FacePrediction:
    """One face, or one image or box without a face. Ages are in years, variances in years²."""

    photo: int  # the index of the image among the inputs
    path: str | None
    status: Status
    face: int | None = None  # the index of the given box, or else the rank by prominence
    box: Box | None = None  # left, top, right, bottom, after the EXIF orientation is applied
    estimate: float | None = None
    bar_estimate: float | None = None
    lower: float | None = None  # None if the model has no interval
    upper: float | None = None
    aleatoric_var: float | None = None
    epistemic_var: float | None = None
    problem: str | None = None  # why the image is unreadable, or its references were not used
    # With details=True. The references are the last DAR round's, and None without a DAR.
    embedding: np.ndarray | None = field(default=None, compare=False, repr=False)
    reference_ages: np.ndarray | None = field(default=None, compare=False, repr=False)
    reference_weights: np.ndarray | None = field(default=None, compare=False, repr=False)
    reference_count: int = 0  # of the given images of this person that corrected the estimate
    kind: Literal["image", "frame", "track", "video"] = "image"  # "video" reports a problem
    track: int | None = None  # the same for one face in consecutive frames of a video
    frame: int | None = None  # the index among all frames of the video
    time: float | None = None  # in seconds: of the frame, or of a track's first frame
    end_time: float | None = None  # of a track's last frame
    frame_count: int | None = None  # the number of frames that a track's estimate pools


def select_status(crop: Crop, outputs: Columns, is_aligned: bool) -> Status:
    """Return the first status that applies. Without alignment, the mouth's position is unknown."""
    left, top, right, bottom = crop.box
    if min(right - left, bottom - top) < MIN_FACE_PIXELS:
        return "tiny"
    if not outputs["novelty"] <= 1:  # also NaN
        return "unfamiliar"
    if outputs["sharpness"] < MIN_SHARPNESS:
        return "blurred"
    if is_aligned and outputs["mouth_contrast"] < MIN_MOUTH_CONTRAST:
        return "occluded"
    is_rotated = crop.transform[0, 0] < abs(crop.transform[1, 0])  # by more than 45°
    if crop.score < (MIN_ROTATED_SCORE if is_rotated else MIN_UPRIGHT_SCORE):
        return "misaligned"
    return "ok"

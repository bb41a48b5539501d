"""Images and videos annotated with their predictions."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from relage.atomic_io import PRIVATE_DIRECTORY_MODE, PRIVATE_FILE_MODE
from relage.errors import RelageError
from relage.faces.decode import decode_image
from relage.inference.prediction import FacePrediction

MAX_JPEG_SIDE = 65_500  # pixels
MAX_NAME_BYTES = 240  # leaves space for a counter and the extension


def save_annotated_image(path: str, faces: list[FacePrediction], output_directory: Path) -> None:
    """Write the image at `path` with `faces` marked, as a new owner-only JPEG without metadata."""
    image = _annotate_pixels(decode_image(path), faces)
    image.thumbnail((MAX_JPEG_SIDE, MAX_JPEG_SIDE))
    image.save(_create_private_file(output_directory, Path(path).stem, ".jpg"), quality=90)


class VideoAnnotator:
    """A `FrameCallback` that writes each video as a new owner-only MP4 without audio."""

    def __init__(self, output_directory: Path) -> None:
        self.output_directory = output_directory
        self._writer: cv2.VideoWriter | None = None
        self._input_index, self._size = -1, (0, 0)

    def __call__(self, pixels: np.ndarray, faces: list[FacePrediction], frame_rate: float) -> None:
        if self._writer is None or faces[0].photo != self._input_index:
            self.close()
            self._input_index, self._size = faces[0].photo, (pixels.shape[1], pixels.shape[0])
            self._writer = self._open_writer(Path(faces[0].path or "").stem, frame_rate)
        image = _annotate_pixels(pixels, [face for face in faces if face.box]).resize(self._size)
        self._writer.write(cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        if self._writer:
            self._writer.release()

    def _open_writer(self, name: str, frame_rate: float) -> cv2.VideoWriter:
        name = name.encode(errors="replace").decode()  # OpenCV takes only Unicode
        path = _create_private_file(self.output_directory.absolute(), name, ".mp4")
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, frame_rate, self._size)
        if not writer.isOpened():
            raise RelageError(
                f"{path} can't be encoded with {self._size} pixels at {frame_rate:g} fps."
            )
        return writer


def _annotate_pixels(pixels: np.ndarray, faces: list[FacePrediction]) -> Image.Image:
    image = Image.fromarray(pixels)
    canvas = ImageDraw.Draw(image)
    for face in faces:
        assert face.box is not None
        left, top, right, _ = face.box
        font_size = max(11, (right - left) // 8)
        font, color = ImageFont.load_default(font_size), "lime" if face.status == "ok" else "orange"
        canvas.rectangle(face.box, outline=color, width=max(1, font_size // 8))
        origin = (left, max(0, top - 1.3 * font_size))
        canvas.text(origin, _format_caption(face), color, font, stroke_width=2, stroke_fill="black")
    return image


def _create_private_file(directory: Path, name: str, extension: str) -> Path:
    """Create `name`, or else the first of `name-2`, `name-3`, ... that is unused."""
    directory.mkdir(PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
    name, suffixes = os.fsdecode(os.fsencode(name)[:MAX_NAME_BYTES]), count(2)
    path = directory / f"{name}{extension}"
    while True:
        with suppress(FileExistsError):
            path.touch(PRIVATE_FILE_MODE, exist_ok=False)
            return path
        path = directory / f"{name}-{next(suffixes)}{extension}"


def _format_caption(face: FacePrediction) -> str:
    interval = "" if face.lower is None else f" ({face.lower:.0f}-{face.upper:.0f})"
    track = "" if face.track is None else f"#{face.track}: "
    return f"{track}{face.estimate:.0f}{interval}" + (
        "" if face.status == "ok" else f" {face.status}"
    )

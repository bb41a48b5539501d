"""The output of `relage predict`, written row by row."""

import csv
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import IO, Any

from relage.atomic_io import atomic_write, escape_formula
from relage.console import console, show_progress
from relage.constants import DEFAULT_FPS
from relage.errors import RelageError
from relage.faces.video import is_camera, is_video
from relage.inference.annotation import VideoAnnotator, save_annotated_image
from relage.inference.inputs import iter_images
from relage.inference.prediction import FacePrediction
from relage.inference.predictor import Predictor
from relage.inference.references import References
from relage.inference.spec import ESTIMATES

BOX_COLUMNS = ("left", "top", "right", "bottom")
COLUMNS = ("path", "face", "status", *ESTIMATES, *BOX_COLUMNS, "problem")
VIDEO_COLUMNS = ("kind", "track", "frame", "time", "end_time", "frame_count")

RowWriter = Callable[[FacePrediction], object]


def write_predictions(
    predictor: Predictor,
    paths: list[Path],
    *,
    references: References | None = None,
    fps: float = DEFAULT_FPS,
    duration: float | None = None,
    output_file: Path | None,
    output_format: str,
    annotation_directory: Path | None,
) -> None:
    """Predict and write one row per face. Raise `RelageError` if no input is readable.

    Args:
        predictor: The loaded model.
        paths: Images, directories of images, and videos, which add `VIDEO_COLUMNS`.
        references: As in `Predictor.predict`. They add the column `reference_count`.
        fps, duration: As in `Predictor.predict`.
        output_file: None selects standard output.
        output_format: A key of `WRITER_FACTORIES`.
        annotation_directory: Receives each video, and each image with a face, annotated.
    """
    input_count, video_count = sum(1 for _ in iter_images(paths)), sum(map(is_video, paths))
    if not input_count:
        hint = " Name video files themselves, as in DIRECTORY/*.mp4."
        raise RelageError(f"There are no images in {paths[0]}.{hint}")
    _print_model_limits(predictor)
    columns = (
        *COLUMNS,
        *["reference_count"] * bool(references),
        *VIDEO_COLUMNS * bool(video_count),
    )
    status_counts, track_count = Counter[str](), 0
    with ExitStack() as context:
        annotator = None
        if annotation_directory:
            annotator = context.enter_context(closing(VideoAnnotator(annotation_directory)))
        predictions = predictor.stream(
            paths, references=references, fps=fps, duration=duration, on_frame=annotator
        )
        file = context.enter_context(_open_output(output_file))
        total = None if video_count else input_count
        advance = context.enter_context(show_progress("Estimating", total, bool(output_file)))
        write_row = WRITER_FACTORIES[output_format](file, columns)
        if is_live := any(
            map(is_camera, paths)
        ):  # Ctrl-C ends a camera's stream; commit the output
            context.enter_context(suppress(KeyboardInterrupt))
        for face in _annotate_images(predictions, annotation_directory):
            write_row(face)
            if is_live:
                file.flush()
            if face.kind == "track":
                track_count += 1
                continue
            if face.kind == "video" and set(status_counts) - {"unreadable"}:
                console.print(f"{face.path!r} may be damaged: {face.problem}.")
            status_counts[face.status] += 1
            advance(int(not face.face))
        if set(status_counts) == {"unreadable"}:
            raise RelageError(f"No input is readable. {face.path!r}: {face.problem}.")
    summary = ", ".join(f"{count:,} {status}" for status, count in status_counts.most_common())
    videos = f" Videos: {video_count:,}. Tracks: {track_count:,}." if video_count else ""
    destination = f" Written to {output_file}." if output_file else ""
    console.print(f"Images: {input_count - video_count:,}.{videos} Rows: {summary}.{destination}")


def _annotate_images(
    predictions: Iterator[FacePrediction], output_directory: Path | None
) -> Iterator[FacePrediction]:
    """Pass `predictions` through, and save each image with its faces if there is a directory."""
    for image_index, group in groupby(
        predictions, lambda f: f.photo if f.kind == "image" else None
    ):
        if image_index is None or output_directory is None:
            yield from group
            continue
        faces = list(group)
        yield from faces
        if faces[0].box and faces[0].path:
            save_annotated_image(faces[0].path, faces, output_directory)


def _print_model_limits(predictor: Predictor) -> None:
    if predictor.cropper.detector is None:
        console.print("No face detection: each image is taken as an aligned crop.")
    if predictor.age_range:
        console.print("The model supports ages {:.0f} to {:.0f}.".format(*predictor.age_range))
    else:
        console.print(
            "The model's age range is unknown, so an interval can exclude ages that it never "
            "learned. Load it from its run directory, or train it again."
        )


@contextmanager
def _open_output(output_file: Path | None) -> Iterator[IO[str]]:
    if output_file is None:
        sys.stdout.reconfigure(errors="surrogateescape")  # type: ignore[union-attr]
        yield sys.stdout
        return
    with (
        atomic_write(output_file) as temp_path,
        temp_path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        yield file


def _build_row(face: FacePrediction, columns: Sequence[str]) -> dict[str, Any]:
    values = vars(face) | dict(zip(BOX_COLUMNS, face.box or [None] * 4, strict=True))
    cells = {name: values[name] for name in columns}
    return {name: round(v, 4) if isinstance(v, float) else v for name, v in cells.items()}


def _make_csv_writer(file: IO[str], columns: Sequence[str]) -> RowWriter:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(columns)
    return lambda face: writer.writerow(map(escape_formula, _build_row(face, columns).values()))


def _make_json_lines_writer(file: IO[str], columns: Sequence[str]) -> RowWriter:
    return lambda face: print(json.dumps(_build_row(face, columns)), file=file)


def _make_table_writer(file: IO[str], columns: Sequence[str]) -> RowWriter:
    """The path is the last column, so that the others have fixed widths."""
    format_line = "{:>5}  {:11}  {:10}  {:23}  {}".format
    print(format_line("age", "interval", "status", "box", "path"), file=file)

    def write_row(face: FacePrediction) -> None:
        age = "" if face.estimate is None else f"{face.estimate:.1f}"
        interval = "" if face.lower is None else f"{face.lower:.1f}–{face.upper:.1f}"
        box = " ".join(map(str, face.box or ()))
        path = face.path if str(face.path).isprintable() else repr(face.path)
        problem = f" ({face.problem})" if face.problem else ""
        if face.reference_count:
            problem = f" (references: {face.reference_count})"
        location = f"{path}{_format_video_position(face)}{problem}"
        print(format_line(age, interval, face.status, box, location), file=file)

    return write_row


def _format_video_position(face: FacePrediction) -> str:
    if face.kind == "track":
        span = f"{face.time:.1f} to {face.end_time:.1f} s"
        return f", track {face.track}: median of {face.frame_count:,} frames, {span}"
    track = "" if face.track is None else f", track {face.track}"
    return f" at {face.time:.2f} s{track}" if face.kind == "frame" else ""


WRITER_FACTORIES = {
    "table": _make_table_writer,
    "csv": _make_csv_writer,
    "jsonl": _make_json_lines_writer,
}

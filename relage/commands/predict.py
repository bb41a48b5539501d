"""`relage predict`."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from relage.constants import DEFAULT_FPS
from relage.errors import RelageError
from relage.faces.image_files import walk_images
from relage.ownership import check_output_file
from relage.runs.layout import list_run_files

type ReferencePaths = list[tuple[str, float]] | dict[str, list[tuple[str, float]]]

FORMAT_BY_SUFFIX = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}


def main(arguments: list[str]) -> None:
    options = _build_parser().parse_intermixed_args(arguments)
    output_format = options.format or _infer_output_format(options.output)
    references = _read_references(options)
    _check_paths(options, references)

    from relage.allocator import configure_allocator
    from relage.inference.predictor import Predictor
    from relage.inference.writers import write_predictions

    configure_allocator()
    predictor = Predictor.load(
        options.run,
        device=options.device,
        precision=options.precision,
        detect=not options.crops,
        trust_code=options.trust_code,
        batch_size=options.batch_size,
    )
    write_predictions(
        predictor,
        options.images,
        references=references,
        fps=options.fps,
        duration=options.duration,
        output_file=options.output,
        output_format=output_format,
        annotation_directory=options.draw,
    )


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "relage predict", description="Estimate ages in images and videos."
    )
    parser.add_argument("run", help="pretrained, pretrained-small, or a run's directory")
    parser.add_argument(
        "images",
        nargs="*",
        type=Path,
        help="images, directories of images, videos, or a camera: /dev/video0",
    )
    references = parser.add_mutually_exclusive_group()
    references.add_argument(
        "--reference",
        nargs=2,
        action="append",
        default=[],
        metavar=("IMAGE", "AGE"),
        help="the same person at a known age; repeatable",
    )
    references.add_argument(
        "--references",
        type=Path,
        metavar="TABLE",
        help="path, subject and age of many people; the rows without an age are estimated",
    )
    parser.add_argument("-o", "--output", type=Path, help="a .csv or .jsonl file to write")
    parser.add_argument("--format", choices=["table", "csv", "jsonl"], help="by default a table")
    parser.add_argument("--overwrite", action="store_true", help="replace the output file")
    parser.add_argument("--draw", type=Path, metavar="DIRECTORY", help="write annotated copies")
    parser.add_argument("--fps", type=float, default=DEFAULT_FPS, help="frames per second of video")
    parser.add_argument("--duration", type=float, metavar="SECONDS", help="to read of each video")
    parser.add_argument("--crops", action="store_true", help="the images are aligned face crops")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument(
        "--precision", choices=["auto", "int8", "fp32", "bf16", "fp16"], default="auto"
    )
    parser.add_argument("--batch-size", type=int, help="by default, what suits the device")
    parser.add_argument("--trust-code", action="store_true", help="allow imports outside relage")
    return parser


def _infer_output_format(output_file: Path | None) -> str:
    if output_file is None:
        return "table"
    if output_file.suffix.lower() not in FORMAT_BY_SUFFIX:
        raise RelageError(f"Name the output .csv or .jsonl, or pass --format: {output_file}")
    return FORMAT_BY_SUFFIX[output_file.suffix.lower()]


def _read_references(options: argparse.Namespace) -> ReferencePaths:
    """A table also names the images, unless the command does."""
    if options.references:
        from relage.data.readers.person_table import read_person_table

        references = read_person_table(options.references)
        options.images = options.images or list(map(Path, references))
        return references
    pairs = []
    for image, age in options.reference:
        try:
            pairs.append((image, float(age)))
        except ValueError as error:
            raise RelageError(
                f"The reference {image!r} has the age {age!r}, not a number."
            ) from error
    return pairs


def _check_paths(options: argparse.Namespace, references: ReferencePaths) -> None:
    if not options.images:
        raise RelageError("Name the images to estimate, as in `relage predict RUN image.jpg`.")
    if not any(path.exists() for path in options.images):
        raise RelageError(f"There is no file or directory {options.images[0]}.")
    if options.output:
        check_output_file(
            options.output, _iter_input_files(options, references), overwrite=options.overwrite
        )
    for path in options.images if options.draw else ():
        if options.draw.resolve().is_relative_to(path.resolve()):
            raise RelageError(f"--draw must be outside {path}, or its images would be read too.")


def _iter_input_files(options: argparse.Namespace, references: ReferencePaths) -> Iterator[Path]:
    yield from [options.references] if options.references else []
    for person in references.values() if isinstance(references, dict) else [references]:
        yield from (Path(image) for image, _ in person)
    yield from list_run_files(Path(options.run).expanduser())
    for path in options.images:
        yield from map(Path, walk_images(path)) if path.is_dir() else [path]

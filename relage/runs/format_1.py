"""Recognition of the files that relage wrote before output directories had a manifest."""

import json
from contextlib import suppress
from pathlib import Path

from relage.runs import layout

TABLE_NAMES = (
    *("ages_by_*", "ages_too_thin_for_retrieval", "against_the_reference", "all_metrics"),
    *("bar_and_dar_rounds", "coverage_by_age_band", "dar_against_its_own_bar", "error_by_*"),
    *("failures", "mistakes_by_rule", "settings"),
)
FIGURE_NAMES = (
    *("*_against_data_size", "absolute_error", "against_the_reference", "ages"),
    *("calibration_of_the_variances_alone", "convergence_of_the_dar", "coverage"),
    *("dar_against_its_own_bar", "error_against_uncertainty", "estimate_against_age", "mae_by_*"),
    *("predicted_and_annotated_spread", "risk_and_coverage", "signed_error", "signed_error_by_*"),
    *("the_data_s_ages", "training"),
)
REPORT_FILES = (
    layout.REPORT,
    *(f"tables/{name}.{suffix}" for name in TABLE_NAMES for suffix in ("csv", "tex")),
    *(f"figures/{name}.pdf" for name in FIGURE_NAMES),
)
RUN_MARKERS = {
    layout.JOB: "overrides",
    layout.RECORD: "min_group_faces",
    layout.METRICS: "test/mae",
}
REPORT_SIGNATURE = b"default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def find_format_1_files(directory: Path) -> list[Path]:
    """Return relage's files in a run, sweep, comparison or check directory of format 1.

    A file name counts only if the content of a marker file shows that relage wrote there.
    """
    patterns: list[str] = []
    markers = [name for name, key in RUN_MARKERS.items() if _has_json_key(directory / name, key)]
    if layout.JOB in markers:
        patterns += [layout.JOB, layout.CONFIG, layout.FAILURE]
    if len(markers) >= 2:  # not all three, so that a run with a damaged file can be replaced
        patterns += [*layout.RUN_FILES, *layout.MODEL_PATHS, *REPORT_FILES]
    if b"_target_: relage.commands." in _read_bytes(directory / layout.MULTIRUN):
        patterns += [layout.MULTIRUN, layout.RESULTS, *REPORT_FILES]
    if REPORT_SIGNATURE in (page := _read_bytes(directory / layout.REPORT)):
        patterns += REPORT_FILES
        patterns += [layout.RESULTS] if b"<title>Comparison of runs" in page else []
        patterns += [layout.PROBLEMS] if b"<title>The data set" in page else []
    return [file for pattern in set(patterns) for file in directory.glob(pattern) if file.is_file()]


def _read_bytes(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _has_json_key(file: Path, key: str) -> bool:
    with suppress(ValueError, AttributeError):
        return key in json.loads(_read_bytes(file)).keys()  # noqa: SIM118
    return False

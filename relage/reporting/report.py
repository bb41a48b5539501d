"""A report's data model, and its output as HTML, CSV, LaTeX, PDF and a terminal summary."""

import base64
import io
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from relage.console import console
from relage.csv_io import write_csv
from relage.reporting.privacy import MIN_SUBJECT_COUNT, is_shareable
from relage.runs.layout import GALLERY, REPORT

type Summary = list[tuple[str, str]]  # (topic, sentence)

TEMPLATES = Environment(
    loader=PackageLoader("relage.reporting"), autoescape=True, undefined=StrictUndefined
)
LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\, LaTeX would parse these two as its arguments
    "*": "{*}",
    "\n": " ",
    "≥": r"$\geq$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "·": r"$\cdot$",
    "−": "$-$",
    "²": r"$^2$",
    "ε": r"$\varepsilon$",
    "–": "--",
}


def make_data_uri(content: bytes, image_format: str) -> str:
    """Return an encoded image as a URI that HTML can embed."""
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def join_truncated(items: Sequence[str], max_count: int) -> str:
    """Join the first `max_count` items, and give the number of remaining ones."""
    remainder = [f"and {len(items) - max_count} more"] if len(items) > max_count else []
    return "; ".join([*items[:max_count], *remainder])


@dataclass(frozen=True)
class Table:
    """A titled table. The title determines its file name."""

    title: str
    frame: pd.DataFrame
    collapsed: bool = False
    suppressed_count: int = 0
    numeric_frame: pd.DataFrame | None = None  # for sorting, if `frame` has numbers as text

    @classmethod
    def from_groups(cls, title: str, frame: pd.DataFrame, collapsed: bool = False) -> Self:
        """Build a table of groups of people, without the rows that have too few `subjects`.

        Derive summaries and charts from the result's `frame`, so that they omit the same rows.
        """
        is_small = ~is_shareable(frame["subjects"]) & (frame["subjects"] > 0)
        return cls(title, frame[~is_small], collapsed, int(is_small.sum()))

    @property
    def name(self) -> str:
        return _make_file_name(self.title)

    @property
    def is_numeric(self) -> list[bool]:
        return [pd.api.types.is_numeric_dtype(dtype) for dtype in self.frame.dtypes]

    def format_cells(self) -> list[list[str]]:
        return [[_format_cell(cell) for cell in row] for row in self.frame.itertuples(index=False)]

    def render_latex(self) -> str:
        """Return a `tabular` environment, which needs the booktabs package."""
        escapes = str.maketrans(LATEX_ESCAPES)
        header, *rows = (
            " & ".join(cell.translate(escapes) for cell in row) + r" \\"
            for row in [list(self.frame), *self.format_cells()]
        )
        columns = "".join("r" if is_numeric else "l" for is_numeric in self.is_numeric)
        body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}", ""])


@dataclass(frozen=True)
class Chart:
    """A titled figure. The title determines its file name."""

    title: str
    figure: Figure

    @property
    def name(self) -> str:
        return _make_file_name(self.title)

    @cached_property
    def png(self) -> bytes:
        return self.render("png")

    def render(self, output_format: str) -> bytes:
        buffer = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):  # the font may lack a label's glyph
            self.figure.savefig(buffer, format=output_format, dpi=160)
        return buffer.getvalue()


@dataclass(frozen=True)
class Section:
    """A heading and a paragraph, followed by tables and charts."""

    title: str
    text: str = ""
    tables: list[Table] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)


@dataclass(frozen=True)
class Report:
    """A report whose `summary` precedes its sections."""

    title: str
    summary: Summary
    sections: list[Section]
    gallery_directory: Path | None = field(default=None, kw_only=True)  # if the run has a gallery

    @property
    def tables(self) -> list[Table]:
        return [table for section in self.sections for table in section.tables]

    @property
    def charts(self) -> list[Chart]:
        return [chart for section in self.sections for chart in section.charts]

    def drop_charts(self) -> Self:
        """Return the report without charts, whose rendering takes longer than a small job."""
        note = ("Charts", "Omitted. `relage report` on this directory adds them.")
        sections = [replace(section, charts=[]) for section in self.sections]
        return replace(self, summary=[*self.summary, note], sections=sections)

    def write(self, directory: Path) -> None:
        """Write `report.html`, `tables/` and `figures/` into the existing `directory`."""
        # `directory` may be a staging directory inside the run directory.
        is_beside_gallery = self.gallery_directory in (directory, directory.parent)
        html = TEMPLATES.get_template("report.html").render(
            report=self,
            gallery_link=GALLERY if is_beside_gallery else None,
            make_data_uri=make_data_uri,
            min_subject_count=MIN_SUBJECT_COUNT,
        )
        (directory / REPORT).write_text(html, "utf-8", "replace")
        for table in self.tables:
            (directory / "tables").mkdir(exist_ok=True)
            write_csv(table.frame, directory / "tables" / f"{table.name}.csv")
            (directory / "tables" / f"{table.name}.tex").write_text(
                table.render_latex(), "utf-8", "replace"
            )
        for chart in self.charts:
            (directory / "figures").mkdir(exist_ok=True)
            (directory / "figures" / f"{chart.name}.pdf").write_bytes(chart.render("pdf"))

    def print_summary(self, directory: Path) -> None:
        """Print the summary to standard error, and the report's path to standard output."""
        for topic, sentence in self.summary:
            console.print(f"{topic:12}{sentence}")
        print(f"{'Report':12}{directory / REPORT}", flush=True)


def summarize_suppression(sections: list[Section], attribute_count: int) -> Summary:
    """Return a summary line that counts the omitted rows and attributes, if there are any."""
    row_count = sum(table.suppressed_count for section in sections for table in section.tables)
    counts = {
        f"Groups of fewer than {MIN_SUBJECT_COUNT} subjects omitted": row_count,
        "Attribute columns with names or paths omitted": attribute_count,
    }
    sentences = " ".join(f"{text}: {count}." for text, count in counts.items() if count)
    return [("Privacy", sentences)] if sentences else []


def _format_cell(cell: object) -> str:
    if cell is None or cell != cell:  # NaN
        return ""
    return f"{cell:.2f}" if isinstance(cell, float) else str(cell)


def _make_file_name(title: str) -> str:
    return re.sub(r"\W+", "_", title.lower()).strip("_")[:80]

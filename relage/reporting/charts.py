"""The chart types that reports use."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from relage.age_labels import has_age_ranges
from relage.reporting.privacy import MIN_SUBJECT_COUNT, select_shareable_samples
from relage.reporting.report import Chart

WIDTH, HEIGHT = 4.4, 3.2  # inches
GUIDE_STYLE: dict[str, Any] = {"color": "0.45", "linewidth": 0.8, "linestyle": "--"}
AGE_BIN_WIDTH = 5  # years
DENSITY_BIN_WIDTHS = (0.25, 0.5, 1, 2, 5, 10, 20)  # years
MIN_PLOTTED_FRACTION = 0.85
MAX_LABEL_LENGTH = 26


def plot_lines(
    title: str,
    axis_labels: tuple[str, str],
    series: Mapping[str, tuple[ArrayLike, ...]],
    diagonal: bool = False,
    log_x: bool = False,
) -> Chart:
    """Plot a line for each of `series`, which maps a name to (x, y) or (x, y, y_error)."""
    chart, axes = _create_chart(title, axis_labels)
    handles: list[Any] = []
    for x, y, *y_error in series.values():
        style = ".-" if np.size(x) < 25 else "-"
        handles.append(axes.errorbar(x, y, y_error[0] if y_error else None, fmt=style, capsize=2))
    if len(series) > 1:  # the legend goes below the axes, where it covers no line
        legend_height = 0.18 * (len(series) + 1)
        height = HEIGHT + legend_height
        chart.figure.set_figheight(height)
        chart.figure.subplots_adjust(bottom=(0.15 * HEIGHT + legend_height) / height)
        options: dict[str, Any] = {"loc": "lower center", "frameon": False, "fontsize": 8}
        for text in chart.figure.legend(handles, list(series), **options).get_texts():
            text.set_parse_math(False)
    if diagonal:
        axes.axline((0, 0), slope=1, **GUIDE_STYLE)
    if log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    return chart


def plot_density(
    title: str, axis_labels: tuple[str, str], samples: pd.DataFrame, x: str, y: str
) -> list[Chart]:
    """Plot a 2D histogram of the columns `x` and `y`, without the bins that have few subjects.

    The bin width is the smallest that leaves `MIN_PLOTTED_FRACTION` of the samples, or else the
    largest. The list is empty if no bin remains.
    """
    for width in DENSITY_BIN_WIDTHS:
        plotted = select_shareable_samples(samples, samples[x] // width, samples[y] // width)
        if len(plotted) >= MIN_PLOTTED_FRACTION * len(samples):
            break
    if plotted.empty:
        return []
    chart, axes = _create_chart(title, axis_labels)
    edges = width * np.arange(plotted[[x, y]].to_numpy().max() // width + 2)
    counts, _, _ = np.histogram2d(plotted[y], plotted[x], bins=[edges, edges])
    axes.imshow(
        counts,
        cmap="Blues",
        norm=LogNorm(2, counts.max()),
        aspect="auto",
        interpolation="none",
        origin="lower",
        extent=(0, edges[-1], 0, edges[-1]),
    )
    axes.axline((0, 0), slope=1, **GUIDE_STYLE)
    _annotate_omission(axes, 1 - len(plotted) / len(samples))
    return [chart]


def plot_histograms(title: str, x_label: str, series: Mapping[str, pd.Series]) -> Chart:
    """Plot the distribution of each of `series` in bins of one year."""
    frequencies = {
        name: (values // 1).value_counts(normalize=True) for name, values in series.items()
    }
    return _plot_frequencies(title, x_label, frequencies, 1)


def plot_age_histograms(title: str, splits: Mapping[str, pd.DataFrame]) -> list[Chart]:
    """Plot each split's ages, without the bins that have few subjects.

    The list is empty if no bin remains, or if some labels are ranges, which have no single bin.
    """
    if any(map(has_age_ranges, splits.values())):
        return []
    frequencies, plotted_count = {}, 0
    for name, samples in splits.items():
        bins = samples["age"] // AGE_BIN_WIDTH
        if len(plotted := select_shareable_samples(samples.assign(bin=bins), bins)):
            frequencies[name] = plotted["bin"].value_counts() / len(samples)
            plotted_count += len(plotted)
    if not frequencies:
        return []
    chart = _plot_frequencies(title, "age", frequencies, AGE_BIN_WIDTH)
    _annotate_omission(chart.figure.axes[0], 1 - plotted_count / sum(map(len, splits.values())))
    return [chart]


def plot_intervals(
    title: str, x_label: str, intervals: pd.DataFrame, guide: float | None = None
) -> Chart:
    """Plot each row of `intervals`, whose four columns are the label, center, low and high."""
    chart, axes = _create_chart(title, (x_label, ""))
    names, centers, lows, highs = (column for _, column in intervals.items())
    labels = [
        name if len(name) <= MAX_LABEL_LENGTH else f"…{name[1 - MAX_LABEL_LENGTH :]}"
        for name in names
    ]
    positions = np.arange(len(labels))
    axes.hlines(positions, lows, highs)
    axes.plot(centers, positions, "o", markersize=4)
    axes.set_yticks(positions, labels, fontsize=8, parse_math=False)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    if guide is not None:
        axes.axvline(guide, **GUIDE_STYLE)
    chart.figure.set_figheight(max(HEIGHT, 0.16 * len(labels)))
    chart.figure.subplots_adjust(left=0.08 + 0.017 * max(map(len, labels)))
    return chart


def _plot_frequencies(
    title: str, x_label: str, frequencies: Mapping[str, pd.Series], bin_width: int
) -> Chart:
    """Each of `frequencies` maps a bin's index to its fraction of the samples."""
    chart, axes = _create_chart(title, (x_label, "fraction of samples"))
    table = pd.DataFrame(frequencies)
    edges = np.arange(table.index.min(), table.index.max() + 2)
    for name, fractions in table.reindex(edges[:-1]).fillna(0).items():
        axes.stairs(fractions, bin_width * edges, label=name, linewidth=1.5)
    axes.legend(frameon=False, fontsize=8)
    return chart


def _annotate_omission(axes: Axes, omitted_fraction: float) -> None:
    """Omitted bins hold the outliers, so a chart must not look complete without them."""
    if omitted_fraction:
        text = f"{omitted_fraction:.1%} omitted, in bins of fewer than {MIN_SUBJECT_COUNT} subjects"
        axes.set_title(text, fontsize=8, loc="left", pad=3)
        axes.figure.subplots_adjust(top=0.94)


def _create_chart(title: str, axis_labels: tuple[str, str]) -> tuple[Chart, Axes]:
    figure = Figure((WIDTH, HEIGHT))
    figure.subplots_adjust(0.16, 0.15, 0.97, 0.97)  # automatic layout doubles the rendering time
    axes = figure.add_subplot(xlabel=axis_labels[0], ylabel=axis_labels[1])
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params(nbins=6)
    return Chart(title, figure), axes

"""`relage adapt`."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from relage.console import console

if TYPE_CHECKING:
    from relage.pipeline.adapt import AdaptResult


def main(arguments: list[str]) -> None:
    description = "Adapt a model to a population, from ten or more labeled images of it."
    parser = argparse.ArgumentParser("relage adapt", description=description)
    parser.add_argument("run", help="pretrained, pretrained-small, or a run's directory")
    parser.add_argument("labels", help="a table with the columns path, age and optionally subject")
    parser.add_argument("overrides", nargs="*", help="options such as data.columns.age=years")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="the new model's directory"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier model there")
    parser.add_argument("--trust-code", action="store_true", help="allow imports outside relage")
    options = parser.parse_intermixed_args(arguments)
    flags = [f"{name}=true" for name in ("overwrite", "trust_code") if getattr(options, name)]

    from relage.allocator import configure_allocator
    from relage.commands.compose import compose_adapt_context
    from relage.pipeline.adapt import adapt_job

    configure_allocator()
    overrides = [*options.overrides, *flags]
    _print_result(
        adapt_job(compose_adapt_context(options.run, options.labels, options.output, overrides))
    )


def _print_result(result: AdaptResult) -> None:
    from relage.pipeline.adapt import summarize_skipped
    from relage.pipeline.job_result import INCOMPLETE_LINEAGE_NOTE

    low, high = result.change_interval
    interval = (
        "" if math.isnan(low) else f" (95% interval of the change: {low:+.2f} to {high:+.2f})"
    )
    lines = [
        f"Skipped: {summarize_skipped(result.skipped)}." if result.skipped else "",
        "" if result.has_complete_lineage else INCOMPLETE_LINEAGE_NOTE,
        f"On {result.reference_count:,} references, the MAE is {result.original_error:.2f} years, "
        f"and {result.corrected_error:.2f} with the correction, by cross-validation{interval}.",
        "The estimates are corrected, and the intervals recalibrated."
        if result.is_corrected
        else "That is no gain, so the estimates are unchanged. The intervals are recalibrated.",
        "The references support ages {:.0f} to {:.0f}.".format(*result.age_range),
    ]
    console.print("\n".join(filter(None, lines)))
    print(result.output_directory)

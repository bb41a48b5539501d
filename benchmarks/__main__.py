"""`make bench`: each row's contenders, timed alternately, as a Markdown table."""

import argparse
import os
import platform
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks import commands, prediction, ready_models, training
from benchmarks.harness import Contender, run_contenders
from benchmarks.workload import Workload
from relage.hardware import Hardware


class Row(NamedTuple):
    goal: float  # the minimum ratio of the baseline's time to relage's
    contender: Contender
    baselines: list[Contender]  # the fastest counts
    repeats: int = 3  # fewer where one takes minutes
    against_fp32: bool = False  # the goal is then 1 on hardware where relage uses fp32 too


ROWS = {
    "dar-epoch": Row(8, training.time_dar_epoch_with_bank, [training.time_dar_epoch_end_to_end]),
    "dar-predict": Row(9, prediction.time_one_round, [prediction.time_references_through_backbone]),
    "monte-carlo": Row(
        15,
        prediction.time_monte_carlo,
        [prediction.time_torch_uncertainty, prediction.time_lightning_uq_box],
    ),
    "fine-tune": Row(
        2.5, training.time_fine_tuning_epoch, [training.time_plain_pytorch_epoch], against_fp32=True
    ),
    "sweep": Row(2, commands.time_sweep, [commands.time_sequential_jobs], 2),
    "sweep-on-features": Row(
        3, commands.time_sweep_on_features, [commands.time_sequential_jobs_on_features], 2
    ),
    "predict": Row(3, commands.time_predict, [commands.time_plain_predict], 2),
    "one-photo": Row(4, ready_models.time_one_photo, [commands.time_lightning_import]),
    "loaded-predictor": Row(
        1, prediction.time_loaded_predictor, [prediction.time_loaded_fp32_predictor]
    ),
    "small-model": Row(2, ready_models.time_small_model, [ready_models.time_peer], 2),
    "video": Row(1, ready_models.time_video, [ready_models.get_video_duration], 2),
    "cached-train": Row(1 / 3, commands.time_cached_train, [commands.time_lightning_import]),
    "help": Row(5, commands.time_help, [commands.time_lightning_import]),
    "extraction-limit": Row(
        0.9, prediction.time_feature_extraction, [prediction.time_bare_backbone]
    ),
    "predictor-limit": Row(
        0.9, prediction.time_predictor_on_crops, [prediction.time_bare_backbone]
    ),
    "head-limit": Row(0.9, training.time_head_epoch, [training.time_bare_head_epoch]),
    "two-devices": Row(1, commands.time_two_devices, [commands.time_one_device]),
}
REAL_FACE_ROWS = ("one-photo", "small-model", "video")  # they also need the hub


def describe_hardware(hardware: Hardware) -> str:
    device = torch.cuda.get_device_name() if hardware.accelerator == "cuda" else platform.machine()
    return (
        f"{device}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads, "
        f"{hardware.precision}, torch {torch.__version__}"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("--rows", nargs="+", choices=ROWS)
    parser.add_argument("--repeats", type=int)
    parser.add_argument(
        "--keep", type=Path, help="a directory that stores the workload between runs"
    )
    options, hardware = parser.parse_args(), Hardware.resolve()
    has_two_gpus = torch.cuda.device_count() > 1
    is_real = hardware.accelerator == "cpu" and "RELAGE_DATA" in os.environ
    skipped = [*["two-devices"] * (not has_two_gpus), *REAL_FACE_ROWS * (not is_real)]
    names = options.rows or [name for name in ROWS if name not in skipped]
    with tempfile.TemporaryDirectory() as temp_directory:
        workload = Workload(
            (options.keep or Path(temp_directory)).absolute(), is_real, hardware.accelerator
        )
        if not (workload.run / "metrics.json").is_file():
            workload.directory.mkdir(parents=True, exist_ok=True)
            workload.prepare_run()
        data = "FG-NET" if is_real else "synthetic images, random weights"
        print(f"{describe_hardware(hardware)}; {data}\n")
        print("| Row | relage | Baseline | Ratio | Goal |\n|---|---|---|---|---|")
        for name in names:
            goal, contender, baselines, repeats, against_fp32 = ROWS[name]
            if against_fp32 and hardware.precision == "fp32":
                goal = 1
            result, *baseline_results = run_contenders(
                [contender, *baselines], workload, options.repeats or repeats
            )
            best = min(baseline_results, key=lambda each: each.median)
            ratio = best.median / result.median
            baseline_name = (
                f"{baselines[baseline_results.index(best)].__name__.removeprefix('time_')}: "
                if len(baseline_results) > 1
                else ""
            )
            verdict = f"{goal:.2g}, {'met' if ratio >= goal else 'missed'}"
            print(
                f"| {name} | {result} | {baseline_name}{best} | {ratio:.2f} | {verdict} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

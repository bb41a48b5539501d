"""The `relage` command. Subcommands are imported lazily, so that `--help` does not load torch."""

import gc
import sys
from collections.abc import Sequence
from importlib import import_module

from relage.errors import RelageError, format_user_error, suggest_name
from relage.provenance import find_commit, get_version

COMMANDS = {
    "train": "train and test a model: relage train data=appa_real seed=1",
    "check": "audit a data set: relage check data=csv data.labels=labels.csv",
    "evaluate": "test a run's model on other data: relage evaluate run=RUN data=utkface",
    "adapt": "adapt a model to a few labeled images: relage adapt RUN labels.csv -o MODEL",
    "predict": "estimate ages: relage predict pretrained photo.jpg directory/ clip.mp4",
    "report": "rebuild reports, or compare runs: relage report RUN_OR_SWEEP...",
    "export": "write one ONNX file: relage export RUN -o model.onnx",
    "cache": "list or prune the cache",
}
USAGE = "\n".join(
    [
        "usage: relage COMMAND [ARGUMENTS]",
        "       relage --version\n",
        *(f"  {name:10}{summary}" for name, summary in COMMANDS.items()),
        "\nEach command has --help. train, check and evaluate take Hydra overrides, and -m sweeps.",
    ]
)
EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 130, 141  # 128 + SIGINT, 128 + SIGPIPE


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default `sys.argv[1:]`, and return its exit status."""
    command, *command_arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        print(USAGE)
        return 0
    if command == "--version":
        commit = find_commit()
        print(f"relage {get_version() or 'unknown'}" + (f" (commit {commit})" if commit else ""))
        return 0
    gc.set_threshold(20_000)  # importing torch and rendering plots allocate millions of objects
    try:
        if command not in COMMANDS:
            raise RelageError(f"There is no command '{command}'.{suggest_name(command, COMMANDS)}")
        import_module(f"relage.commands.{command}").main(command_arguments)
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        return EXIT_BROKEN_PIPE
    except Exception as error:
        if (message := format_user_error(error)) is None:
            raise
        print(f"error: {message}", file=sys.stderr)
        return 1
    return 0

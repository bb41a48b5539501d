"""`relage export`."""

import argparse
from pathlib import Path

from relage.ownership import check_output_file
from relage.runs.layout import list_run_files


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("relage export", description="Write a model as one ONNX file.")
    parser.add_argument("run", help="pretrained, pretrained-small, or a run's directory")
    parser.add_argument("-o", "--output", type=Path, default=Path("model.onnx"))
    parser.add_argument("--overwrite", action="store_true", help="replace the output file")
    parser.add_argument("--trust-code", action="store_true", help="allow imports outside relage")
    options = parser.parse_args(arguments)
    input_files = list_run_files(Path(options.run).expanduser())
    check_output_file(options.output, input_files, overwrite=options.overwrite)

    from relage.inference.export import export_onnx
    from relage.inference.serialization import SavedModel

    export_onnx(SavedModel.open(options.run, options.trust_code).load(), options.output)
    print(options.output)

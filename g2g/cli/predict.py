"""`g2g predict`."""

import argparse

from g2g.cli import options as shared
from g2g.formats import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="DIR", help="a trained model: a folder, or a name on the hub")
    parser.add_argument(
        "file", metavar="FILE", help="in a format of the task or .txt, a folder, or - for standard input"
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", default=files.STREAM, help="default: standard output"
    )
    shared.add_prediction(parser)


def run(options: argparse.Namespace) -> int:
    model = shared.open_model(options)
    stream_format = files.output_format(options.file, options.input_format, model.task)
    files.write(
        shared.predictions(model, options), options.output, model.output_format(stream_format), model.task
    )
    return 0

"""`g2g predict`."""

import argparse

from g2g.cli import options as shared
from g2g.formats import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="DIR", help="a trained model: a folder, or a name on the hub")
    parser.add_argument(
        "file", metavar="FILE", help=".conllu or .txt, a folder of them, or - for standard input"
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", default=files.STREAM, help="default: standard output"
    )
    shared.add_prediction(parser)


def run(options: argparse.Namespace) -> int:
    files.write(shared.predictions(options, files.read([options.file], options.input_format)), options.output)
    return 0

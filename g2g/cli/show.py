"""`g2g show`."""

import argparse
from pathlib import Path

from g2g import tasks
from g2g.cli import options as shared
from g2g.errors import InputError
from g2g.formats import files
from g2g.show import page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a file, a folder of them, or - for standard input")
    parser.add_argument("-o", "--output", metavar="PAGE.html", default=files.STREAM)
    parser.add_argument("--model", metavar="DIR", help="draw this model's predictions and their refinement")
    parser.add_argument("--task", choices=tasks.NAMES, help="whose annotation to draw (default: by the file)")
    shared.add_prediction(parser)


def run(options: argparse.Namespace) -> int:
    if options.output != files.STREAM and Path(options.output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{options.output}: expected a name that ends in .html")
    if options.model:
        model = shared.open_model(options)
        task, documents = model.task, shared.predictions(model, options)
    else:
        task = options.task or files.guess_task(options.file)
        documents = files.read([options.file], options.input_format, task)
    with files.replacing(options.output) as file:
        file.writelines(page.write(documents, Path(options.file).name, task))
    return 0

"""`g2g show`."""

import argparse
import warnings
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
    parser.add_argument("--task", choices=tasks.TABLE, help="whose annotation to draw (default: by the file)")
    shared.add_prediction(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.output != files.STREAM and Path(arguments.output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{arguments.output}: expected a name that ends in .html")
    if arguments.model:
        model, options = shared.open_model(arguments)
        task, documents = tasks.get(model.task), shared.predictions(model, options, arguments)
        if arguments.task not in (None, task.name):
            warnings.warn(f"--task has no effect with --model, which is a {task.name} model", stacklevel=1)
    else:
        for name in shared.typed_for_model(arguments):
            warnings.warn(f"{name} has no effect without --model", stacklevel=1)
        task = tasks.get(arguments.task) if arguments.task else tasks.guess(arguments.file)
        documents = shared.read_input(task.layouts, arguments)
    with files.replacing(arguments.output) as file:
        file.writelines(page.write(documents, Path(arguments.file).name, task.view))
    return 0

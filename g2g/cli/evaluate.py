"""`g2g evaluate`."""

import argparse
import json
import warnings

from g2g import api, tasks
from g2g.cli import options as shared
from g2g.flags import spelled
from g2g.tasks.task import Task


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", choices=tasks.TABLE)
    parser.add_argument("gold", metavar="GOLD")
    parser.add_argument("predicted", metavar="PREDICTED")
    shared.add_input_format(parser)
    parser.add_argument("--json", action="store_true", help="print one flat JSON object, in percent")
    shared.add_flags(parser, _scoring_options())


def _scoring_options() -> shared.ByTask:
    return {task.name: task.scoring_options for task in tasks.every()}


def run(arguments: argparse.Namespace) -> int:
    flags = {"input_format": arguments.input_format}
    for name, value in shared.typed(arguments, _scoring_options()).items():
        if name in tasks.get(arguments.task).scoring_options.flags():
            flags[name] = value
        else:
            warnings.warn(f"{spelled(name)} has no effect on {arguments.task}", stacklevel=1)
    scores = api.evaluate(arguments.task, arguments.gold, arguments.predicted, **flags)
    lines = (_line(tasks.get(arguments.task), name, value) for name, value in scores.items())
    print(json.dumps(scores) if arguments.json else "\n".join(lines))
    return 0


def _line(task: Task, name: str, value: float) -> str:
    if isinstance(value, bool):
        return task.conventions.get((name, value), f"{name} {'count' if value else 'do not count'}")
    return f"{name.upper()} {value:.2f}"

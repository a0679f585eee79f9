"""`g2g train`."""

import argparse
import json
import tomllib
from pathlib import Path
from typing import Any

from g2g import tasks
from g2g.cli import options as shared
from g2g.errors import InputError
from g2g.nn.tables import TERMS
from g2g.tasks.flags import at_least
from g2g.training.run import train


def add_arguments(parser: argparse.ArgumentParser) -> None:
    by_task = parser.add_subparsers(dest="task", required=True)
    for name in tasks.NAMES:
        own = by_task.add_parser(name, allow_abbrev=False)
        _add_common(own)
        tasks.recipe(name).add_arguments(own)


def _add_common(parser: argparse.ArgumentParser) -> None:
    def add(flag: str, metavar: str, text: str, **settings: Any) -> None:
        default = "" if settings.get("required") else " (default: %(default)s)"
        parser.add_argument(flag, metavar=metavar, help=text + default, **settings)

    add("--train", "FILE", "annotated files, or folders of them", nargs="+", required=True)
    add("--dev", "FILE", "the same, to choose the best epoch by", nargs="+", required=True)
    add("--encoder", "NAME", "a transformers model: a folder, or a name on the hub", required=True)
    add("--out", "DIR", "where the model is saved", required=True)
    add("--config", "FILE", "JSON or TOML whose keys are these flags' names; flags override it")
    add("--epochs", "N", "passes over the training data", type=at_least(1))
    add("--max-steps", "N", "train for this many updates instead", type=at_least(1))
    add("--seed", "N", "of the new weights, the batches and dropout", type=at_least(0), default=0)
    add("--batch-tokens", "N", "subwords in each process's batch", type=at_least(1), default=768)
    add("--learning-rate", "RATE", "of the pretrained weights", type=at_least(0.0))
    add("--new-learning-rate", "RATE", "of the scorers", type=at_least(0.0), default=2e-3)
    add("--table-learning-rate", "RATE", "of the relation tables", type=at_least(0.0), default=2e-3)
    add("--passes", "N", "the most encoder passes in prediction; 1 does not refine", type=at_least(1))
    add("--training-passes", "N", "the most passes in training", type=at_least(1), default=2)
    add("--terms", "TERM", f"the graph's tables, of {', '.join(TERMS)}", nargs="+", choices=TERMS)
    add("--save-steps", "N", "updates between checkpoints within an epoch", type=at_least(1), default=1000)
    parser.add_argument("--freeze-embeddings", action="store_true", help="saves much for a large vocabulary")
    parser.add_argument(
        "--resume", action="store_true", help="go on from the last checkpoint in --out, if any"
    )
    parser.add_argument("--quiet", action="store_true", help="no progress bar and no scores")
    shared.add_hardware(parser)


def expand(arguments: list[str]) -> list[str]:
    """Puts the flags of a --config file after `train TASK`, ahead of those that were typed."""
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--config", nargs="?")
    if (path := finder.parse_known_args(arguments)[0].config) is None:
        return arguments
    try:
        parse = tomllib.loads if Path(path).suffix.lower() == ".toml" else json.loads
        settings = parse(Path(path).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path}: expected JSON, or TOML in a .toml file: {error}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path}: expected flags' names with their values, got a {type(settings).__name__}")
    flags, own = [], argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    if arguments[1] in tasks.NAMES:
        tasks.recipe(arguments[1]).add_arguments(own)
    for key, value in settings.items():
        flag = "--" + key.lstrip("-").replace("_", "-")
        if value is False:  # Only a flag that is on by default has a form that turns it off.
            off = [f"--no-{flag[2:]}"]
            flags += [] if own.parse_known_args(off)[1] else off
        elif value is not None:
            flags += [flag, *map(str, [] if value is True else value if isinstance(value, list) else [value])]
    return [*arguments[:2], *flags, *arguments[2:]]


def run(options: argparse.Namespace) -> int:
    shared.start_libraries(options)
    train(options)
    return 0

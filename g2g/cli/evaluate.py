"""`g2g evaluate`."""

import argparse
import json

from g2g.formats import files
from g2g.metrics import attachment

_SCORERS = {"parser": attachment.score}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", choices=_SCORERS)
    parser.add_argument("gold", metavar="GOLD")
    parser.add_argument("predicted", metavar="PREDICTED")
    parser.add_argument("--json", action="store_true", help="print one flat JSON object, in percent")


def run(options: argparse.Namespace) -> int:
    scores = _SCORERS[options.task](files.read([options.gold]), files.read([options.predicted]))
    lines = [f"{name.upper()} {value:.2f}" for name, value in scores.items()]
    print(json.dumps(scores) if options.json else "\n".join(lines))
    return 0

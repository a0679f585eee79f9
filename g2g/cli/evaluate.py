"""`g2g evaluate`."""

import argparse
import json
from collections.abc import Iterable

from g2g import tasks
from g2g.cli.options import add_input_format
from g2g.formats import files
from g2g.formats.coref.jsonl import as_predicted
from g2g.formats.document import Document
from g2g.metrics import attachment, collocations, coreference, edges, roles


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", choices=tasks.NAMES)
    parser.add_argument("gold", metavar="GOLD")
    parser.add_argument("predicted", metavar="PREDICTED")
    add_input_format(parser)
    parser.add_argument("--json", action="store_true", help="print one flat JSON object, in percent")
    parser.add_argument(
        "--singletons",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="coref: whether clusters of one mention count",
    )
    parser.add_argument(
        "--senses",
        action=argparse.BooleanOptionalAction,
        help="srl: whether predicates' senses count (default: for head words, and not for brackets)",
    )


def _score(
    options: argparse.Namespace, gold: Iterable[Document], predicted: Iterable[Document]
) -> dict[str, float | bool]:
    """The scores, and as booleans the conventions that they follow."""
    if options.task == "coref":
        return coreference.score(gold, map(as_predicted, predicted), options.singletons) | {
            "singletons": options.singletons
        }
    if options.task == "srl":
        gold = list(gold)
        senses = roles.counts_senses(gold) if options.senses is None else options.senses
        return roles.score(gold, predicted, senses) | {"senses": senses}
    scorers = {"collocation": collocations.score, "graph": edges.score}
    return scorers.get(options.task, attachment.score)(gold, predicted)


def run(options: argparse.Namespace) -> int:
    scores = _score(
        options,
        *(
            files.read([path], options.input_format, options.task)
            for path in (options.gold, options.predicted)
        ),
    )
    lines = [
        f"{name} {'count' if value else 'do not count'}"
        if isinstance(value, bool)
        else f"{name.upper()} {value:.2f}"
        for name, value in scores.items()
    ]
    print(json.dumps(scores) if options.json else "\n".join(lines))
    return 0

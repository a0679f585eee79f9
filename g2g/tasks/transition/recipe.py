"""The transition parsers' training flags, and how they make a model and its data."""

import argparse
from collections.abc import Sequence

from transformers import PreTrainedModel

from g2g.errors import InputError
from g2g.formats.document import Document, sentences_of
from g2g.formats.trees import deprels_of, tree_of
from g2g.metrics import attachment
from g2g.tasks.transition.model import TransitionConfig, TransitionParser

BEST_BY = "las"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(epochs=4, learning_rate=3e-4, batch_tokens=1024, passes=1, terms=["key", "value"])
    add, either = parser.add_argument_group("transition").add_argument, argparse.BooleanOptionalAction
    add(
        "--variant", choices=("sentence", "state"), default="sentence", help="SentTr, the default, or StateTr"
    )
    add("--graph-input", action=either, default=True, help="the partial tree (default: on)")
    add("--history", action=either, help="an LSTM over the actions (default: on for StateTr)")
    add("--composition", action=either, help="of subtrees (default: on for StateTr without graph input)")


def prepare(
    options: argparse.Namespace, transformer: PreTrainedModel, train: list[Document], dev: list[Document]
) -> tuple[TransitionParser, list[Document], list[Document]]:
    """The model, and its input for the training and the development documents."""
    is_state = options.variant == "state"
    if options.passes != 1:
        raise InputError("--passes: a transition parser builds its tree once and does not refine")
    if options.composition and not is_state:
        raise InputError("--composition needs --variant state")
    for sentence in sentences_of(dev):  # now, and not after the first epoch
        tree_of(sentence)
    config = TransitionConfig(
        transformer=transformer.config.to_dict(),
        terms=options.terms if options.graph_input else [],
        deprels=deprels_of(train),
        variant=options.variant,
        graph_input=options.graph_input,
        history=is_state if options.history is None else options.history,
        composition=is_state and not options.graph_input
        if options.composition is None
        else options.composition,
    )
    return TransitionParser(config, transformer), train, dev


def score(
    model: TransitionParser, gold: Sequence[Document], predicted: Sequence[Document]
) -> dict[str, float]:
    return attachment.score(gold, predicted)

"""The collocation tagger's training flags, and how they make a model and its data."""

import argparse
from collections.abc import Sequence

from transformers import PreTrainedModel

from g2g.errors import InputError
from g2g.formats.document import Document, sentences_of
from g2g.metrics import collocations
from g2g.tasks import syntax
from g2g.tasks.collocation.model import CollocationConfig, CollocationTagger

BEST_BY = "f1"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(epochs=10, learning_rate=3e-4)
    syntax.add_arguments(parser)


def prepare(
    options: argparse.Namespace, transformer: PreTrainedModel, train: list[Document], dev: list[Document]
) -> tuple[CollocationTagger, list[Document], list[Document]]:
    """The model, and its input for the training and the development documents."""
    functions = [
        {x.function for each in sentences_of(side) for x in each.collocations} for side in (train, dev)
    ]
    if not all(functions):
        raise InputError(f"{'--dev' if functions[0] else '--train'}: found no Collocation tag; see g2g match")
    config = CollocationConfig(
        transformer=transformer.config.to_dict(),
        functions=sorted(functions[0]),
        **syntax.settings(options, train),
    )
    model = CollocationTagger(config, transformer)
    if options.parser:
        model.use_parser(options.parser)
    return model, train, dev


def score(
    model: CollocationTagger, gold: Sequence[Document], predicted: Sequence[Document]
) -> dict[str, float]:
    return collocations.score(gold, predicted)

"""The parser's training flags, and how they make a model and its data."""

import argparse
from collections.abc import Sequence
from typing import Any

from transformers import PreTrainedModel

from g2g.errors import InputError
from g2g.formats import files
from g2g.formats.document import Document, sentences_of
from g2g.formats.trees import deprels_of, tree_of
from g2g.metrics import attachment
from g2g.metrics.pairing import paired_sentences
from g2g.nn.refinement import after_each_pass
from g2g.tasks.parser.model import Parser, ParserConfig

BEST_BY = "las"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(epochs=6, learning_rate=3e-4, passes=4, terms=["key", "query", "value"])
    group = parser.add_argument_group("parser")
    group.add_argument("--tags", action="store_true", help="read UPOS tags; prediction then needs them too")
    group.add_argument("--start-parser", metavar="DIR", help="refine this parser's trees; it is saved inside")
    for name in ("train", "dev"):
        group.add_argument(
            f"--start-{name}",
            nargs="+",
            metavar="FILE",
            help=f"refine these, another parser's trees of --{name}",
        )


def prepare(
    options: argparse.Namespace, transformer: PreTrainedModel, train: list[Document], dev: list[Document]
) -> tuple[Parser, list[Document], list[Document]]:
    """The model, and its input for the training and the development documents."""
    if bool(options.start_train) != bool(options.start_dev) or (options.start_train and options.start_parser):
        raise InputError("give --start-train and --start-dev together, or --start-parser, or none of them")
    start = "parser" if options.start_parser else "input" if options.start_train else "empty"
    for sentence in sentences_of(dev):  # now, and not after the first epoch
        tree_of(sentence)
    sentences = list(sentences_of(train))
    config = ParserConfig(
        transformer=transformer.config.to_dict(),
        passes=options.passes,
        terms=options.terms if options.passes > 1 or start != "empty" else [],
        start=start,
        deprels=deprels_of(train),
        tags=sorted({word.upos or "_" for each in sentences for word in each.words})
        if options.tags
        else None,
    )
    model = Parser(config, transformer)
    if start == "parser":
        model.use_parser(options.start_parser)
    if start == "input":
        return model, _matching(options.start_train, train), _matching(options.start_dev, dev)
    return model, train, dev


def score(model: Parser, gold: Sequence[Document], predicted: Sequence[Document]) -> dict[str, float]:
    """Also the LAS after each pass; pass 0 is the start. A sentence that stopped keeps its last tree."""
    scores: dict[str, Any] = attachment.score(gold, predicted)
    keys = [tree_of(sentence) for sentence in sentences_of(gold)]
    for number, trees in after_each_pass([sentence.history for sentence in sentences_of(predicted)]):
        name = f"las_{number - (model.config.start != 'empty')}"
        scores[name] = attachment.las_of_trees([*zip(keys, trees, strict=True)])
    return scores


def _matching(paths: list[str], gold: list[Document]) -> list[Document]:
    documents = list(files.read(paths))
    list(paired_sentences(gold, documents))  # The words must be the same.
    return documents

"""The parser's training flags, and how they make a model and its data."""

import argparse
from collections.abc import Sequence
from typing import Any

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from g2g.formats import files
from g2g.formats.document import Document, sentences_of
from g2g.formats.trees import tree_of
from g2g.metrics import attachment
from g2g.metrics.pairing import paired_sentences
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
    options: argparse.Namespace,
    transformer: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    train: list[Document],
    dev: list[Document],
) -> tuple[Parser, list[Document], list[Document]]:
    """The model, and its input for the training and the development documents."""
    if bool(options.start_train) != bool(options.start_dev) or (options.start_train and options.start_parser):
        raise ValueError("give --start-train and --start-dev together, or --start-parser, or none of them")
    start = "parser" if options.start_parser else "input" if options.start_train else "empty"
    for sentence in sentences_of(dev):  # now, and not after the first epoch
        tree_of(sentence)
    sentences = list(sentences_of(train))
    config = ParserConfig(
        transformer=transformer.config.to_dict(),
        passes=options.passes,
        terms=options.terms if options.passes > 1 or start != "empty" else [],
        start=start,
        deprels=sorted({deprel for sentence in sentences for deprel in tree_of(sentence).deprels}),
        tags=sorted({word.upos or "_" for each in sentences for word in each.words})
        if options.tags
        else None,
    )
    model = Parser(config, transformer)
    model.tokenizer = tokenizer
    if start == "parser":
        model.use_parser(options.start_parser)
    if start == "input":
        return model, _matching(options.start_train, train), _matching(options.start_dev, dev)
    return model, train, dev


def score(model: Parser, gold: Sequence[Document], predicted: Sequence[Document]) -> dict[str, float]:
    """Also the LAS after each pass; pass 0 is the start. A sentence that stopped keeps its last tree."""
    scores: dict[str, Any] = attachment.score(gold, predicted)
    pairs = [
        (tree_of(a), b.history) for a, b in zip(sentences_of(gold), sentences_of(predicted), strict=True)
    ]
    if (longest := max(len(history) for _, history in pairs)) > 1:
        for step in range(longest):
            trees = [(tree, history[min(step, len(history) - 1)]) for tree, history in pairs]
            scores[f"las_{step + (model.config.start == 'empty')}"] = attachment.las_of_trees(trees)
    return scores


def _matching(paths: list[str], gold: list[Document]) -> list[Document]:
    documents = list(files.read(paths))
    list(paired_sentences(gold, documents))  # The words must be the same.
    return documents

"""The role labeller's training flags, and how they make a model and its data."""

import argparse
from collections.abc import Sequence

from transformers import PreTrainedModel

from g2g.errors import InputError
from g2g.formats.document import Document, sentences_of
from g2g.metrics import roles
from g2g.tasks import syntax
from g2g.tasks.srl.model import RoleLabeller, SrlConfig
from g2g.tasks.srl.senses import lexicon_of

BEST_BY = "f1"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(epochs=5, learning_rate=3e-4)
    syntax.add_arguments(parser)
    add = parser.add_argument_group("srl", "Both are saved as the model's way of predicting.").add_argument
    add("--find-predicates", action="store_true", help="end to end: ignore those that a file marks")
    add("--unique-core-roles", action="store_true", help="each at most once in a frame")


def prepare(
    options: argparse.Namespace, transformer: PreTrainedModel, train: list[Document], dev: list[Document]
) -> tuple[RoleLabeller, list[Document], list[Document]]:
    """The model, and its input for the training and the development documents."""
    arguments, dev_arguments = (
        [
            each
            for sentence in sentences_of(side)
            for frame in sentence.frames or ()
            for each in frame.arguments
        ]
        for side in (train, dev)
    )
    if not arguments or not dev_arguments:
        raise InputError(
            f"{'--dev' if arguments else '--train'}: expected semantic roles, and found no argument"
        )
    config = SrlConfig(
        transformer=transformer.config.to_dict(),
        roles=sorted({argument.role for argument in arguments}),
        has_spans=any(len(argument.words) > 1 for argument in arguments),
        senses=lexicon_of(sentences_of(train)),
        find_predicates=options.find_predicates,
        unique_core_roles=options.unique_core_roles,
        **syntax.settings(options, train),
    )
    model = RoleLabeller(config, transformer)
    if options.parser:
        model.use_parser(options.parser)
    return model, train, dev


def score(model: RoleLabeller, gold: Sequence[Document], predicted: Sequence[Document]) -> dict[str, float]:
    """Of arguments alone, and then with senses."""
    scores = roles.score(gold, predicted, senses=False)
    return scores | (
        {"f1_with_senses": roles.score(gold, predicted, senses=True)["f1"]} if model.senses else {}
    )

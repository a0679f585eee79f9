"""Models that read dependency trees: the document's own, or those of a parser that is saved inside."""

import argparse
import os
import warnings
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Self

import torch
from transformers import PreTrainedModel

from g2g import tasks
from g2g.errors import InputError
from g2g.formats.document import Document, Sentence, Tree, sentences_of
from g2g.formats.trees import arcs_of, deprels_of
from g2g.nn import saving, trees
from g2g.nn.encoder import GraphEncoder
from g2g.nn.subwords import Row
from g2g.nn.task_model import TaskConfig, TaskModel
from g2g.ops import RelationGraph

_PARSER_FOLDER, _PARSER_TYPE = "start", "g2g-parser"
_TREE_DROPOUT = 0.1  # so that a model also copes with a sentence that has no tree


class TreeConfig(TaskConfig):
    deprels: list[str] | None = None
    start: str = "empty"  # or "input": the document's own trees; or "parser": those of a parser saved inside


class TreeReader(TaskModel):
    _parser: Any = None

    def __init__(self, config: TreeConfig) -> None:
        super().__init__(config)
        self.deprels = config.deprels or []
        self.deprel_ids = {deprel: index for index, deprel in enumerate(self.deprels)}

    def _tree_encoder(self, pretrained: PreTrainedModel | None) -> GraphEncoder:
        """With one table for both score terms."""
        source, terms = pretrained or self.config.transformer or {}, self.config.terms or ()
        relations, is_tied = trees.num_relations(len(self.deprels)), {"key", "query"} <= set(terms)
        return GraphEncoder(source, relations, terms, num_tags=0, tie_key_query=is_tied)

    def use_parser(self, folder: str, subfolder: str = "") -> None:
        """From now on, trees come from the parser in `folder`."""
        if not subfolder:
            saving.read_config(folder, expected_type=_PARSER_TYPE)
        # Not as a submodule, so that training leaves it alone.
        vars(self)["_parser"] = tasks.model_class("parser").open(folder, subfolder)
        self.config.start = "parser"

    def input_trees(self, sentences: list[Sentence], required: bool = True) -> list[Tree | None]:
        if self.config.start == "empty":
            return [None] * len(sentences)
        if self._parser is not None:
            precision = "bfloat16" if torch.is_autocast_enabled(self.device.type) else "float32"
            documents = (Document([sentence]) for sentence in sentences)
            sentences = [
                *sentences_of(self._parser.to(self.device).predict_many(documents, precision=precision))
            ]
        found = [arcs_of(each) if required or _has_arcs(each) else None for each in sentences]
        if None in found:
            cause = "some sentences have no tree, and this model is more accurate with one; see --parser"
            warnings.warn(cause, stacklevel=1)
        return found

    def optional_trees(self, row: Row, given: Sequence[Tree | None]) -> RelationGraph | None:
        """The graph of a model for which trees are a help and not a need."""
        if self.config.start == "empty":
            return None
        is_dropped = (
            (torch.rand(len(given)) < _TREE_DROPOUT).tolist() if self.training else [False] * len(given)
        )
        cases = zip(given, is_dropped, row.item.bincount().tolist(), strict=True)
        own = [trees.no_arcs(words) if tree is None or dropped else tree for tree, dropped, words in cases]
        return trees.encode(row, own, self.deprel_ids)

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **options: Any) -> None:
        super().save_pretrained(save_directory, *args, **options)
        if self._parser is not None:
            self._parser.save_pretrained(Path(save_directory) / _PARSER_FOLDER)

    @classmethod
    def open(cls, folder: str, subfolder: str = "") -> Self:
        model = super().open(folder, subfolder)
        if model.config.start == "parser":
            model.use_parser(folder, str(PurePosixPath(subfolder, _PARSER_FOLDER)))
        return model


def _has_arcs(sentence: Sentence) -> bool:
    return any(word.head is not None for word in sentence.words)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(table_learning_rate=1e-2, passes=1, terms=["key", "query"])
    group = parser.add_argument_group("trees", "By default, those of the files if they have any.")
    choice = group.add_mutually_exclusive_group()
    choice.add_argument("--parser", metavar="DIR", help="read this parser's trees; it is saved inside")
    choice.add_argument("--no-syntax", action="store_true", help="read none")


def settings(options: argparse.Namespace, train: Sequence[Document]) -> dict[str, Any]:
    """What those flags put in a configuration."""
    if options.passes != 1:
        raise InputError(f"--passes: {options.task} reads a tree once and does not refine")
    if options.parser:
        deprels = saving.read_config(options.parser, expected_type=_PARSER_TYPE)["deprels"]
    else:
        deprels = deprels_of(train)
    if options.no_syntax or not deprels:
        return {"start": "empty", "terms": []}
    return {"start": "input", "terms": options.terms, "deprels": deprels}

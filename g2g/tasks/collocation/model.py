"""One pass of an encoder that reads the tree, a tag for each word, and a function for the sentence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from g2g.formats import collocations
from g2g.formats.document import Document, Sentence, Tree
from g2g.nn import subwords
from g2g.nn.ranges import rows
from g2g.nn.refinement import Pass
from g2g.tasks.syntax import TreeConfig, TreeReader


class CollocationConfig(TreeConfig):
    model_type = "g2g-collocation"

    functions: list[str] | None = None
    dropout: float = 0.1


@dataclass(frozen=True)
class Item:
    sentence: Sentence
    text: str | None
    pieces: subwords.Pieces
    tree: Tree | None
    start: None = None

    def __len__(self) -> int:
        return len(self.pieces)


class CollocationTagger(TreeReader):
    config_class = CollocationConfig

    def __init__(self, config: CollocationConfig, pretrained: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        self.functions = config.functions or []
        named = [f"{x}-{name}_{role}" for name in self.functions for role in collocations.ROLES for x in "BI"]
        self.tags = [collocations.OUTSIDE, *named]
        self.encoder = self._tree_encoder(pretrained)
        self.dropout = nn.Dropout(config.dropout)
        self.tagger = nn.Linear(self.encoder.width, len(self.tags))
        self.function = nn.Linear(self.encoder.width, 1 + len(self.functions))
        self.post_init()

    def make_items(self, documents: Sequence[Document], gold: Sequence[Document] | None = None) -> list[Item]:
        pairs = [(each, document.text) for document in documents for each in document.sentences if each.words]
        sentences = [sentence for sentence, _ in pairs]
        fields = zip(pairs, self._split(sentences), self.input_trees(sentences, required=False), strict=True)
        return [Item(*pair, pieces, tree) for pair, pieces, tree in fields]

    def forward(
        self,
        items: Sequence[Item],
        graphs: Sequence[Any],
        counts: Sequence[bool] | None = None,
        decode: bool = True,
    ) -> Pass:
        """Each sentence's tags, or with `counts` the loss. The sentence's function only helps training."""
        row = subwords.pack([item.pieces for item in items], self.device)
        vectors = self.dropout(self.encoder(row, self.optional_trees(row, [item.tree for item in items])))
        scores = self.tagger(rows(vectors, row.first)).float()
        if counts is None:
            best = scores.argmax(1).split([len(item.sentence.words) for item in items])
            return Pass(None, [_well_formed([self.tags[tag] for tag in own.tolist()]) for own in best])
        tags = [self.tags.index(tag) for item in items for tag in collocations.tags_of(item.sentence)]
        first = (item.sentence.collocations[:1] for item in items)
        functions = [1 + self.functions.index(own[0].function) if own else 0 for own in first]
        pairs = (scores, tags), (self.function(rows(vectors, row.opening)).float(), functions)
        losses = [
            nn.functional.cross_entropy(own, torch.tensor(gold, device=self.device)) for own, gold in pairs
        ]
        return Pass(losses[0] + losses[1], None)

    def annotate(self, item: Item, history: list[list[str]]) -> None:
        item.sentence.collocations = collocations.from_tags(item.sentence, history[-1], item.text)


def _well_formed(tags: list[str]) -> list[str]:
    """An inside tag that continues nothing begins a span."""
    pairs = zip(["", *tags], tags, strict=False)
    return [f"B{tag[1:]}" if tag[0] == "I" and before[1:] != tag[1:] else tag for before, tag in pairs]


Model = CollocationTagger

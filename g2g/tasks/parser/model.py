"""The parser: an encoder that reads the last tree, and biaffine scorers that predict the next."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from g2g.formats.document import Document, Sentence, Tree, error_at, sentences_of
from g2g.formats.trees import arcs_of, tree_of
from g2g.nn import subwords
from g2g.nn.encoder import GraphEncoder
from g2g.nn.refinement import Pass
from g2g.nn.scorers import LabelScorer, PairScorer
from g2g.nn.task_model import TaskConfig, TaskModel
from g2g.ops import chu_liu_edmonds
from g2g.tasks.parser import graph

MAX_WORDS = 20_000  # A sentence's arc scores take 4 n^2 bytes, several times over.
_FIRST_PARSER_FOLDER = "start"


class ParserConfig(TaskConfig):
    model_type = "g2g-parser"

    deprels: list[str] | None = None
    tags: list[str] | None = None  # UPOS tags, if they are an input
    start: str = "empty"  # or "input": the document's own trees; or "parser": those of a parser saved inside
    arc_size: int = 256
    label_size: int = 64
    scorer_dropout: float = 0.2


@dataclass(frozen=True)
class Item:
    sentence: Sentence
    pieces: subwords.Pieces
    tags: list[int]
    start: Tree | None
    gold: Tree | None

    def __len__(self) -> int:
        return len(self.pieces)


class Parser(TaskModel):
    config_class = ParserConfig

    def __init__(self, config: ParserConfig, pretrained: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        self.deprels = config.deprels or []
        self.deprel_ids = {deprel: index for index, deprel in enumerate(self.deprels)}
        self.tag_ids = {tag: index for index, tag in enumerate(config.tags or ())}
        self.encoder = GraphEncoder(
            pretrained or config.transformer or {},
            graph.num_relations(len(self.deprels)),
            config.terms or (),
            len(self.tag_ids),
        )
        self.arcs = PairScorer(self.encoder.width, config.arc_size, config.scorer_dropout)
        self.labels = LabelScorer(
            self.encoder.width, config.label_size, len(self.deprels), config.scorer_dropout
        )
        self.first_parsers: list[Parser] = []  # None or one. In a plain list, training leaves it alone.
        self.post_init()

    def make_items(self, documents: Sequence[Document], gold: Sequence[Document] | None = None) -> list[Item]:
        sentences = _nonempty_sentences(documents)
        for sentence in sentences:
            if len(sentence.words) > MAX_WORDS:
                cause = f"a sentence may have {MAX_WORDS:,} words, and this has {len(sentence.words):,}"
                raise error_at(sentence, 0, cause)
        nothing = [None] * len(sentences)
        starts: Sequence[Tree | None] = nothing
        if self.config.start != "empty":
            for parser in self.first_parsers:
                precision = "bfloat16" if torch.is_autocast_enabled(self.device.type) else "float32"
                documents = list(parser.to(self.device).predict_many(documents, precision=precision))
            starts = [arcs_of(sentence) for sentence in _nonempty_sentences(documents)]
        trees = nothing if gold is None else [tree_of(sentence) for sentence in _nonempty_sentences(gold)]
        forms = [[word.form for word in sentence.words] for sentence in sentences]
        pieces = subwords.split_words(self.tokenizer, forms, self.encoder.segment_limit)
        tags = map(self._tags_of, sentences)
        return [Item(*fields) for fields in zip(sentences, pieces, tags, starts, trees, strict=True)]

    def _tags_of(self, sentence: Sentence) -> list[int]:
        if not self.tag_ids:
            return []
        for index, word in enumerate(sentence.words):
            if word.upos is None:
                raise error_at(sentence, index, f"this parser reads UPOS tags, and {word.form!r} has none")
        return [self.tag_ids.get(word.upos or "", -1) for word in sentence.words]

    def forward(
        self,
        items: Sequence[Item],
        trees: Sequence[Any],
        counts: Sequence[bool] | None = None,
        decode: bool = True,
    ) -> Pass:
        """One pass that reads `trees`. With `counts`, also the loss of the items that count."""
        row = subwords.pack([item.pieces for item in items], self.device)
        relations = None if trees[0] is None else graph.encode(row, trees, self.deprel_ids)
        tags = torch.tensor(
            [tag for item in items for tag in item.tags], dtype=torch.long, device=self.device
        )
        vectors = self.encoder(row, relations, tags).float()
        sizes = [len(item.sentence.words) for item in items]
        with torch.autocast(self.device.type, enabled=False):  # bfloat16 would tie close arcs.
            scores, place = self._score_arcs(vectors, row, sizes)
            loss = None
            if counts is not None:
                gold = [item.gold for item in items if item.gold]
                heads, deprels = graph.flatten(gold, self.deprel_ids, self.device)
                losses = nn.functional.cross_entropy(scores[row.sentence, place], heads, reduction="none")
                labels = self._score_labels(vectors, row, heads)
                losses = losses + nn.functional.cross_entropy(labels, deprels, reduction="none")
                loss = (losses * torch.tensor(counts, device=self.device)[row.sentence]).mean()
            return Pass(loss, self._decode(scores, place, vectors, row, sizes) if decode else None)

    def _score_arcs(self, vectors: Tensor, row: subwords.Row, sizes: list[int]) -> tuple[Tensor, Tensor]:
        """[sentences, dependent, head] with the root as node 0, and each word's node."""
        place = 1 + torch.arange(len(row.first), device=self.device) - row.first_word[row.sentence]
        pieces = row.opening[:, None].repeat(1, 1 + max(sizes))
        pieces[row.sentence, place] = row.first
        nodes = torch.arange(1 + max(sizes), device=self.device)
        is_padding = nodes > torch.tensor(sizes, device=self.device)[:, None, None]
        return self.arcs(vectors, pieces).masked_fill_(
            is_padding | (nodes == nodes[:, None]), -torch.inf
        ), place

    def _score_labels(self, vectors: Tensor, row: subwords.Row, heads: Tensor) -> Tensor:
        return self.labels(
            *(vectors.index_select(0, at) for at in (row.first, graph.head_pieces(row, heads)))
        )

    @torch.no_grad()
    def _decode(
        self, scores: Tensor, place: Tensor, vectors: Tensor, row: subwords.Row, sizes: list[int]
    ) -> list[Tree]:
        # Softmax shifts all of a word's scores alike, so the best tree needs none.
        heads = chu_liu_edmonds(scores.detach(), [size + 1 for size in sizes])[row.sentence, place]
        deprels = [self.deprels[i] for i in self._score_labels(vectors, row, heads).argmax(1).tolist()]
        all_heads, bounds = heads.tolist(), itertools.pairwise([0, *itertools.accumulate(sizes)])
        return [Tree(tuple(all_heads[start:stop]), tuple(deprels[start:stop])) for start, stop in bounds]

    def annotate(self, item: Item, history: list[Tree]) -> None:
        item.sentence.history = history if item.start is None else [item.start, *history]
        for word, head, deprel in zip(
            item.sentence.words, history[-1].heads, history[-1].deprels, strict=True
        ):
            word.head, word.deprel = head, deprel

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **options: Any) -> None:
        super().save_pretrained(save_directory, *args, **options)
        for parser in self.first_parsers:
            parser.save_pretrained(Path(save_directory) / _FIRST_PARSER_FOLDER)

    @classmethod
    def open(cls, folder: str, subfolder: str = "") -> Self:
        model = super().open(folder, subfolder)
        if model.config.start == "parser":
            model.first_parsers = [cls.open(folder, str(PurePosixPath(subfolder, _FIRST_PARSER_FOLDER)))]
        return model


def _nonempty_sentences(documents: Sequence[Document]) -> list[Sentence]:
    return [sentence for sentence in sentences_of(documents) if sentence.words]


Model = Parser

"""An encoder that reads the input edges and the last predicted ones, and scorers of pairs and labels."""

import dataclasses
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from g2g.errors import InputError
from g2g.formats.document import Document, Edge, Sentence, sentences_of
from g2g.formats.graphs import edges_of
from g2g.formats.text import Text, as_document
from g2g.nn import subwords
from g2g.nn.encoder import GraphEncoder
from g2g.nn.ranges import rows
from g2g.nn.refinement import Pass
from g2g.nn.scorers import PairClassifier, PairScorer
from g2g.nn.task_model import TaskConfig, TaskModel, check_length
from g2g.tasks.graph import decoding
from g2g.tasks.graph.encoding import Encoding

Edges = tuple[Edge, ...]


class GraphConfig(TaskConfig):
    model_type = "g2g-graph"

    input_labels: list[str | int] | None = None
    labels: list[str | int] | None = None
    decoding: str = "free"
    from_parent: bool = False  # which way a tree's edges lead
    has_loops: bool = True  # In a tree, the root may have an edge to itself.
    most_labels: int = 1  # on one pair
    most_pairs_per_node: float = 8.0
    scorer_size: int = 256
    scorer_dropout: float = 0.2


@dataclasses.dataclass(frozen=True)
class Item:
    sentence: Sentence
    pieces: subwords.Pieces
    start: None = None

    def __len__(self) -> int:
        return len(self.pieces)


class GraphModel(TaskModel):
    config_class = GraphConfig

    def __init__(self, config: GraphConfig, pretrained: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        self.labels = config.labels or []
        self.label_ids = {label: index for index, label in enumerate(self.labels)}
        self.encoding = Encoding(config.input_labels or [], self.labels)
        source = pretrained or config.transformer or {}
        self.encoder = GraphEncoder(source, self.encoding.num_relations, config.terms or (), num_tags=0)
        width, size, dropout = self.encoder.width, config.scorer_size, config.scorer_dropout
        self.pairs = PairScorer(width, size, dropout)
        # A pair's scores for each label, then for how many labels it has.
        self.classifier = PairClassifier(width, size, len(self.labels) + config.most_labels, dropout)
        self.post_init()

    def predict(
        self, text: Text, *, input_edges: Sequence[Any] = (), nodes: Sequence[str] = (), **options: Any
    ) -> Document:
        """`input_edges` and `nodes` are those of a record, for a text of one sentence."""
        document = as_document(text)
        if input_edges or nodes:
            if len(document.sentences) != 1:
                raise InputError(f"input_edges and nodes are for one sentence, got {len(document.sentences)}")
            document.sentences[0].nodes, document.sentences[0].input_edges = [*nodes], [*input_edges]
        return super().predict(document, **options)

    def make_items(self, documents: Sequence[Document], gold: Sequence[Document] | None = None) -> list[Item]:
        sentences = [*sentences_of(documents)]
        for each in sentences:
            check_length(each)
            size = len(each.words) + len(each.nodes)
            each.input_edges = edges_of(each.input_edges, "input_edges", size)
            each.edges = each.edges if size else []
            for label in {edge.label for edge in each.input_edges} - self.encoding.input_ids.keys():
                warnings.warn(
                    f"training had no input edge labelled {label!r}, so it tells nothing", stacklevel=1
                )
        # Each extra node is a text of its own, so its place in the list means nothing.
        parts = [
            [*filter(None, [[x.form for x in each.words]]), *([x] for x in each.nodes)] for each in sentences
        ]
        texts = [text for own in parts for text in own]
        pieces = iter(subwords.split_words(self.tokenizer, texts, self.encoder.segment_limit))
        pairs = zip(sentences, parts, strict=True)
        return [Item(each, subwords.concatenate([next(pieces) for _ in own])) for each, own in pairs if own]

    def forward(
        self,
        items: Sequence[Item],
        graphs: Sequence[Edges | None],
        counts: Sequence[bool] | None = None,
        decode: bool = True,
    ) -> Pass:
        """One pass that reads `graphs`. With `counts`, also the loss of the items that count."""
        row = subwords.pack([item.pieces for item in items], self.device).with_whole_items()
        relations = self.encoding.encode(row, [item.sentence.input_edges for item in items], graphs)
        vectors, sizes = rows(self.encoder(row, relations), row.first).float(), row.item.bincount()
        with torch.autocast(self.device.type, enabled=False):
            scores = self.pairs(vectors, row.words_by_item().clamp(min=0))
            scores, loss = decoding.masked(scores, sizes, self.config.decoding), None
            if counts is not None:
                losses = self._losses(items, scores, vectors, row)
                loss = (losses * torch.tensor(counts, device=self.device)).sum() / len(vectors)
            return Pass(loss, self._decode(scores.detach(), vectors, row, sizes) if decode else None)

    def _classify(self, vectors: Tensor, row: subwords.Row, pairs: Sequence[Tensor]) -> list[Tensor]:
        scores = self.classifier(*(rows(vectors, row.first_word[pairs[0]] + end) for end in pairs[1:]))
        return scores.split([len(self.labels), self.config.most_labels], 1)

    def _turned(self, edge: Edge) -> Edge:
        """The scorers lead from a child to its parent."""
        return Edge(edge.target, edge.source, edge.label) if self.config.from_parent else edge

    def _losses(self, items: Sequence[Item], scores: Tensor, vectors: Tensor, row: subwords.Row) -> Tensor:
        edges = [(at, *self._turned(x)) for at, item in enumerate(items) for x in item.sentence.edges or ()]
        sizes = Counter(edge[:3] for edge in edges)
        pairs = [*sizes]
        if self.config.decoding == "tree":  # A root with no edge to itself still has its choice to learn.
            children = {pair[:2] for pair in pairs}
            nodes = ((at, node) for at, item in enumerate(items) for node in range(len(item.pieces.first)))
            pairs += [(at, node, node) for at, node in nodes if (at, node) not in children]
        losses = decoding.losses(scores, [*self._columns(3, pairs)], self.config.decoding)
        *ends, label, size = self._columns(5, ((*x[:3], self.label_ids[x[3]], sizes[x[:3]]) for x in edges))
        own = zip(self._classify(vectors, row, ends), (label, size - 1), strict=True)
        return losses.index_add(
            0, ends[0], sum(nn.functional.cross_entropy(*x, reduction="none") for x in own) / size
        )

    @torch.no_grad()
    def _decode(self, scores: Tensor, vectors: Tensor, row: subwords.Row, sizes: Tensor) -> list[Edges]:
        pairs = decoding.best_pairs(scores, sizes, self.config.decoding, self.config.most_pairs_per_node)
        labels, how_many = self._classify(vectors, row, pairs)
        columns = (*pairs, labels.topk(self.config.most_labels, 1).indices, how_many.argmax(1) + 1)
        graphs: list[list[Edge]] = [[] for _ in scores]
        for at, source, target, best, count in sorted(zip(*(each.tolist() for each in columns), strict=True)):
            if source != target or self.config.has_loops:
                graphs[at] += [
                    self._turned(Edge(source, target, self.labels[x])) for x in sorted(best[:count])
                ]
        return [tuple(edges) for edges in graphs]

    def annotate(self, item: Item, history: list[Edges]) -> None:
        item.sentence.history, item.sentence.edges = history, [*history[-1]]


Model = GraphModel

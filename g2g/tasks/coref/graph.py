"""Mentions and their clusters, and the graph over subwords that stands for them."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from g2g.formats.document import Span
from g2g.nn.ranges import members
from g2g.nn.subwords import Row
from g2g.ops import RelationGraph

_NOISE_REACH = 8  # mentions
_OPEN_BIAS = 5.0  # One such edge weighs as much as 150 other keys.


class Link(enum.IntEnum):
    """From the query's side. A pair may carry several."""

    NONE = 0
    OWN_HEAD = 1  # each word of a mention, to its head
    ENDS = 2  # its last word, to its head
    OWN_WORD = 3  # a head, to its mention's other words
    EARLIER = 4  # a head, to the nearest heads of its cluster
    LATER = 5
    FIRST = 6  # a head, to its cluster's first


@dataclass(frozen=True)
class Candidates:
    """Inclusive ranges of words, sorted by first word and then last, and the log-odds of each."""

    first: Tensor
    last: Tensor
    logit: Tensor

    def select(self, kept: Tensor) -> "Candidates":
        return Candidates(self.first[kept], self.last[kept], self.logit[kept])


@dataclass(frozen=True, eq=False)
class Mentions:
    """Sorted as candidates are. `cluster` is the index of the first mention of the same entity."""

    first: Tensor
    last: Tensor
    cluster: Tensor
    head: Tensor | None = None  # the word of each that the model leans on most, where a prediction has it
    detected: tuple[Candidates, Tensor] | None = None  # by a detector, with its vectors [pieces, width]

    def __len__(self) -> int:
        return len(self.first)

    def __eq__(self, other: object) -> bool:
        names = ("first", "last", "cluster")
        return isinstance(other, Mentions) and all(getattr(self, n).equal(getattr(other, n)) for n in names)

    def __hash__(self) -> int:
        return len(self)

    def select(self, kept: Tensor, shift: int = 0) -> "Mentions":
        head = None if self.head is None else self.head[kept] + shift
        return grouped(self.first[kept] + shift, self.last[kept] + shift, self.cluster[kept], head)


def grouped(first: Tensor, last: Tensor, entity: Tensor, head: Tensor | None = None) -> Mentions:
    """From sorted ranges, and any numbers that are equal within a cluster."""
    index, dense = torch.arange(len(first), device=first.device), entity.unique(return_inverse=True)[1]
    return Mentions(
        first, last, index.scatter_reduce(0, dense, index, "amin", include_self=False)[dense], head
    )


def from_clusters(clusters: Sequence[Sequence[Span]], device: torch.device) -> Mentions:
    """A span that stands in two clusters keeps its first, as in scoring."""
    entity: dict[tuple[int, int], int] = {}
    for number, cluster in enumerate(clusters):
        for span in cluster:
            entity.setdefault((span.words[0], span.words[-1]), number)
    table = [(*ends, number) for ends, number in sorted(entity.items())]
    return grouped(*torch.tensor(table, dtype=torch.long, device=device).view(-1, 3).T.contiguous())


def from_candidates(spans: Candidates, cluster: Tensor, head: Tensor | None = None) -> Mentions:
    """A span stays if it is likelier than not, or has a link."""
    is_linked = cluster.bincount()[cluster] > 1
    return Mentions(spans.first, spans.last, cluster, head).select((spans.logit > 0) | is_linked)


def open_heads(encoder: nn.Module) -> None:
    """Starts a quarter of the heads on links between mentions, and a quarter on a mention's own words.

    From zero, an edge is one key among hundreds, and too little flows along it to learn from.
    """
    for name, table in encoder.named_parameters():
        if name.endswith("relation_tables.bias"):  # [heads, labels]
            table.data[0::4, [Link.EARLIER, Link.LATER]] = _OPEN_BIAS
            table.data[0::4, Link.FIRST] = _OPEN_BIAS / 2  # It adds to EARLIER on a cluster's first pairs.
            table.data[1::4, [Link.OWN_HEAD, Link.OWN_WORD]] = _OPEN_BIAS / 2


def corrupt(mentions: Mentions, rate: float) -> Mentions:
    """Drops some mentions and moves some into a neighbour's cluster.

    A model soon gets its training documents right, and would then learn only to copy its input.
    """
    index = torch.arange(len(mentions), device=mentions.first.device)
    draw = torch.rand(len(index), device=index.device)
    neighbour = (index + torch.randint_like(index, -_NOISE_REACH, _NOISE_REACH + 1)).clamp(0, len(index) - 1)
    is_moved = (draw < rate) & (mentions.cluster != index)
    cluster = mentions.cluster[neighbour.where(is_moved, index)]
    return Mentions(mentions.first, mentions.last, cluster).select(draw < 1 - rate / 2)


def encode(row: Row, items: Sequence[Mentions], links: int, joins_last_words: bool = False) -> RelationGraph:
    """A mention links to `links` of its cluster on each side and to the first, so edges grow linearly."""
    first, last, cluster = (
        torch.cat([getattr(each, name) for each in items]) for name in ("first", "last", "cluster")
    )
    item = torch.repeat_interleave(torch.tensor([len(each) for each in items], device=first.device))
    first, last = first + row.first_word[item], last + row.first_word[item]
    cluster = cluster + torch.searchsorted(item, item)
    index = torch.arange(len(first), device=first.device)
    # A head is the mention's first word, or a later one if shorter mentions begin there. It may be shared.
    head_word = torch.minimum(first + index - torch.searchsorted(first, first), last)
    head = row.first[last if joins_last_words else head_word]
    owner, word = members(first, last)
    piece, own_head = row.first[word], head[owner]
    edges = [
        (piece, own_head, Link.OWN_HEAD),
        (row.first[last], head, Link.ENDS),
        (own_head[piece != own_head], piece[piece != own_head], Link.OWN_WORD),
    ]
    entity, order = cluster.sort(stable=True)
    for step in range(1, links + 1):
        is_linked = entity[step:] == entity[:-step]
        later, earlier = head[order[step:][is_linked]], head[order[:-step][is_linked]]
        edges += [(later, earlier, Link.EARLIER), (earlier, later, Link.LATER)]
    if links:
        edges.append((head[cluster != index], head[cluster[cluster != index]], Link.FIRST))
    rows, columns = torch.cat([edge[0] for edge in edges]), torch.cat([edge[1] for edge in edges])
    labels = torch.cat([torch.full_like(queries, link) for queries, _, link in edges])
    shape = (1, len(row.ids), len(row.ids))
    return RelationGraph.from_edges(torch.zeros_like(rows), rows, columns, labels, shape, multi_label=True)

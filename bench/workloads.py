"""The graphs that the attention benchmarks run on. All are seeded."""

import itertools

import torch
from torch import Tensor

from bench import corpus
from g2g.ops import RelationGraph

HEADS, HEAD_SIZE = 12, 64
NUM_LABELS = 2 * corpus.NUM_DEPRELS + 1


def _forest(lengths: list[int], width: int) -> RelationGraph:
    """Each row holds consecutive sentences up to its length. A word whose head is cut off has none."""
    sentences = itertools.cycle(corpus.trees())
    heads, deprels = [], []
    for length in lengths:
        row_heads: list[int] = []
        row_deprels: list[int] = []
        while (start := len(row_heads)) < length:
            own_heads, own_deprels = next(sentences)
            row_heads += [start + head if 0 <= head < length - start else -1 for head in own_heads]
            row_deprels += own_deprels
        heads.append(row_heads[:length] + [-1] * (width - length))
        deprels.append(row_deprels[:length] + [0] * (width - length))
    return RelationGraph.from_heads(torch.tensor(heads), torch.tensor(deprels), corpus.NUM_DEPRELS)


def tree_graph(batch: int, n: int) -> RelationGraph:
    """Dependency trees laid end to end, with an edge in each direction: nearly 2 n edges a row."""
    return _forest([n] * batch, n)


def padded_sentences(batch: int, n: int) -> tuple[RelationGraph, Tensor]:
    """Rows of lengths spread from 3 n / 4 to n, as batching by length leaves them, and their key mask."""
    lengths = torch.linspace(0.75 * n, n, batch).round().long()
    return _forest(lengths.tolist(), n), (torch.arange(n) < lengths[:, None])[:, None, None]


def far_edges(batch: int, n: int, count: int) -> RelationGraph:
    """`count` edges a graph, between random positions."""
    generator = torch.Generator().manual_seed(0)
    pairs = torch.empty(0, dtype=torch.long)
    for item in range(batch):
        drawn = torch.randint(n * n, (2 * count,), generator=generator).unique()
        pairs = torch.cat(
            [pairs, item * n * n + drawn[torch.randperm(len(drawn), generator=generator)[:count]]]
        )
    labels = torch.randint(1, NUM_LABELS, pairs.shape, generator=generator)
    return RelationGraph.from_edges(pairs // (n * n), pairs // n % n, pairs % n, labels, (batch, n, n))


def dense_labels(batch: int, n: int) -> Tensor:
    """uint8 [batch, n, n]: a random label on every pair."""
    generator = torch.Generator().manual_seed(0)
    return torch.randint(NUM_LABELS, (batch, n, n), generator=generator, dtype=torch.uint8)

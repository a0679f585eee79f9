"""Biaffine scores of pairs. Projections are apart from scoring, so each node is projected once."""

import torch
from torch import Tensor, nn


class _Biaffine(nn.Module):
    def __init__(self, width: int, size: int, dropout: float) -> None:
        super().__init__()
        self.source, self.target = nn.Linear(width, size), nn.Linear(width, size)
        self.dropout = nn.Dropout(dropout)

    def _project(self, layer: nn.Linear, vectors: Tensor) -> Tensor:
        return self.dropout(nn.functional.leaky_relu(layer(vectors), 0.1))


class PairScorer(_Biaffine):
    """One score for every pair of nodes in a group."""

    def __init__(self, width: int, size: int, dropout: float) -> None:
        super().__init__(width, size, dropout)
        self.weight = nn.Parameter(torch.zeros(size, size))
        self.bias = nn.Parameter(torch.zeros(size))

    def forward(self, vectors: Tensor, groups: Tensor) -> Tensor:
        """`groups` [G, M] indexes `vectors` [nodes, width]. Returns [G, source, target]."""
        sources = nn.functional.linear(self._project(self.source, vectors), self.weight, self.bias)
        targets = self._project(self.target, vectors)
        return nn.functional.embedding(groups, sources) @ nn.functional.embedding(groups, targets).mT


class LabelScorer(_Biaffine):
    """A score for every label, on chosen pairs only."""

    def __init__(self, width: int, size: int, num_labels: int, dropout: float) -> None:
        super().__init__(width, size, dropout)
        self.weight = nn.Parameter(torch.zeros(size + 1, num_labels, size + 1))

    def forward(self, sources: Tensor, targets: Tensor) -> Tensor:
        """[pairs, width] each. Returns [pairs, labels]."""
        sources = nn.functional.pad(self._project(self.source, sources), (0, 1), value=1.0)
        targets = nn.functional.pad(self._project(self.target, targets), (0, 1), value=1.0)
        return (torch.tensordot(sources, self.weight, 1) * targets[:, None]).sum(2)

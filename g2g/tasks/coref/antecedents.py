"""Links each mention to an earlier one or to none, at a cost that grows linearly with the mentions.

A biaffine score ranks the nearest mentions, and a few from further back that end in the same word. A small
network then scores the best of them.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from g2g.nn.ranges import log_bucket, pool, rows
from g2g.nn.scorers import PairScorer, band_product
from g2g.tasks.coref import graph
from g2g.tasks.coref.graph import Candidates, Mentions

_BUCKETS, _SHARED_ENDS = 11, 16
_IMPOSSIBLE = -1e4  # Finite, so that a row with no choice has a gradient of zero and not NaN.


class Choices(NamedTuple):
    antecedent: Tensor  # [mentions, choices]; -1 where there is none
    score: Tensor  # the same shape; no antecedent scores 0


class AntecedentScorer(nn.Module):
    def __init__(self, width: int, size: int, dropout: float, near: int, far: int, rescored: int) -> None:
        super().__init__()
        self.near, self.far, self.rescored = near, far, rescored
        self.chunk = 2048  # mentions whose pairs are held at once
        self.dropout = nn.Dropout(dropout)
        self.headedness = nn.Linear(width, 1)
        self.mention = nn.Linear(3 * width, 2 * size)
        self.by_length = nn.Parameter(torch.zeros(_BUCKETS, 2 * size))
        self.coarse = PairScorer(2 * size, size, dropout)
        self.coarse_features = nn.Parameter(torch.zeros(_BUCKETS + _SHARED_ENDS))
        self.sides = nn.Linear(2 * size, 4 * size)
        self.product = nn.Linear(size, size, bias=False)
        self.fine_features = nn.Parameter(torch.zeros(2 * _BUCKETS + _SHARED_ENDS + 2, size))
        self.output = nn.Linear(size, 1)

    def forward(
        self, vectors: Tensor, spans: Candidates, form: Tensor, sentence: Tensor
    ) -> tuple[Choices, Choices]:
        """The coarse and the fine choices. `vectors`, `form` and `sentence` have a row for each word."""
        mentions = self._represent(vectors, spans)
        ends = form[spans.first], form[spans.last]
        index = torch.arange(len(mentions), device=vectors.device)[:, None]
        antecedent, score = self._coarse(mentions, ends[1])
        earlier = antecedent.clamp(min=0)
        distance = log_bucket(index[:, 0], _BUCKETS).int()[index - earlier]
        shared = _BUCKETS + _shared_ends(ends, earlier)
        score = score + rows(self.coarse_features, distance) + rows(self.coarse_features, shared)
        coarse = Choices(antecedent, score.masked_fill(antecedent < 0, _IMPOSSIBLE))

        score, best = coarse.score.topk(min(self.rescored, score.shape[1]), 1)
        earlier, own_sentence = earlier.gather(1, best), sentence[spans.first]
        features = [
            distance.gather(1, best),
            shared.gather(1, best),
            _BUCKETS + _SHARED_ENDS + log_bucket(own_sentence[:, None] - own_sentence[earlier], _BUCKETS),
            2 * _BUCKETS + _SHARED_ENDS + (spans.last[earlier] >= spans.first[:, None]),  # nested
        ]
        as_later, as_earlier = self.dropout(self.sides(mentions)).chunk(2, 1)
        chunks = zip(
            *(x.split(self.chunk) for x in (as_later, earlier, torch.stack(features, 2))), strict=True
        )
        if torch.is_grad_enabled() and len(mentions) > self.chunk:
            fine = [checkpoint(self._fine, *chunk, as_earlier, use_reentrant=False) for chunk in chunks]
        else:
            fine = [self._fine(*chunk, as_earlier) for chunk in chunks]
        return coarse, Choices(antecedent.gather(1, best), score + torch.cat(fine))

    def _represent(self, vectors: Tensor, spans: Candidates) -> Tensor:
        weights = self.headedness(vectors)[:, 0].clamp(-30, 30).exp()
        head = pool(vectors, weights, spans.first, spans.last)
        parts = self.dropout(torch.cat([rows(vectors, spans.first), rows(vectors, spans.last), head], 1))
        length = rows(self.by_length, log_bucket(spans.last - spans.first, _BUCKETS))
        return nn.functional.gelu(self.mention(parts) + length)

    def _coarse(self, mentions: Tensor, last_form: Tensor) -> Choices:
        count, (later, earlier) = len(mentions), self.coarse.factors(mentions)
        index, near = torch.arange(count, device=mentions.device)[:, None], min(self.near, max(count - 1, 1))
        nearest = (index - torch.arange(1, near + 1, device=index.device)).clamp(min=-1)
        near_scores = band_product(later.flip(0), earlier.flip(0), near + 1).flip(0)[:, 1:]

        keys, by_form = (last_form * count + index[:, 0]).sort()
        beyond = torch.searchsorted(keys, last_form * count + (index[:, 0] - near).clamp(min=0))
        place = beyond[:, None] - torch.arange(1, self.far + 1, device=index.device)
        far = by_form[place.clamp(min=0)]
        far_scores = (rows(earlier, far) * later[:, None]).sum(2)
        far = far.where((place >= 0) & (last_form[far] == last_form[:, None]), -1)
        return Choices(torch.cat([nearest, far], 1), torch.cat([near_scores, far_scores], 1))

    def _fine(self, as_later: Tensor, earlier: Tensor, features: Tensor, as_earlier: Tensor) -> Tensor:
        (a, a_factor), (b, b_factor) = as_later[:, None].chunk(2, 2), rows(as_earlier, earlier).chunk(2, 2)
        # As a product with a multi-hot matrix: there are few features, and the backward needs no scatter.
        active = b.new_zeros(*earlier.shape, len(self.fine_features)).scatter_(2, features, 1.0)
        hidden = a + b + self.product(a_factor * b_factor) + active @ self.fine_features
        return self.output(hidden.relu())[..., 0]


def _shared_ends(ends: tuple[Tensor, Tensor], earlier: Tensor) -> Tensor:
    """Four bits: whether each end of a mention is the same word as each end of the earlier one."""
    bits = torch.zeros_like(earlier, dtype=torch.int32)
    for other in (end[earlier] for end in ends):
        for own in ends:
            bits = 2 * bits + (own[:, None] == other)
    return bits


def loss(choices: Choices, cluster: Tensor) -> Tensor:
    """The summed negative log-probability of all right antecedents. `cluster` is -1 for a false mention."""
    own = cluster[:, None]
    is_right = (cluster[choices.antecedent] == own) & (own >= 0) & (choices.antecedent >= 0)
    is_right = torch.cat([~is_right.any(1, keepdim=True), is_right], 1)
    scores = nn.functional.pad(choices.score, (1, 0))
    return (scores.logsumexp(1) - scores.masked_fill(~is_right, _IMPOSSIBLE).logsumexp(1)).sum()


def decode(choices: Choices, spans: Candidates) -> Mentions:
    """A candidate stays if it is likelier than not, or has a link."""
    index, is_found = torch.arange(len(spans.first), device=spans.first.device), spans.logit.isfinite()
    allowed = is_found[:, None] & is_found[choices.antecedent]
    score, best = choices.score.detach().masked_fill(~allowed, _IMPOSSIBLE).max(1, keepdim=True)
    antecedent = choices.antecedent.gather(1, best)[:, 0].where(score[:, 0] > 0, index)
    linked = graph.from_antecedents(spans.first, spans.last, antecedent)
    return linked.select((spans.logit > 0) | (linked.cluster.bincount()[linked.cluster] > 1))

"""Finds mentions: a link from a first to a last word, scored within a band."""

import torch
from torch import Tensor, nn

from g2g.nn.scorers import PairScorer, band_product
from g2g.tasks.coref.graph import Candidates, Mentions

MENTIONS_PER_WORD = 0.4  # An untrained model may admit every span.
_SPARE_MENTIONS = 16  # for texts so short that nearly every word is one
_CANDIDATE_LOGIT = -1.4  # One chance in five: enough to be kept if it finds a cluster.


class MentionScorer(nn.Module):
    def __init__(self, width: int, size: int, dropout: float, longest: int) -> None:
        super().__init__()
        self.pairs = PairScorer(width, size, dropout)
        self.by_length = nn.Parameter(-2 - 1.5 * torch.arange(1, longest + 1).log())  # Long spans are rare.

    def forward(self, vectors: Tensor, sentence: Tensor) -> Tensor:
        """[first word, length - 1] log-odds; -inf past the end of the first word's sentence."""
        room = torch.searchsorted(sentence, sentence, right=True) - torch.arange(
            len(sentence), device=sentence.device
        )
        longest = min(len(self.by_length), len(vectors))
        logits = band_product(*self.pairs.factors(vectors), longest) + self.by_length[:longest]
        return logits.masked_fill(torch.arange(longest, device=room.device) >= room[:, None], -torch.inf)


def loss(logits: Tensor, gold: Mentions, is_partial: bool = False) -> Tensor:
    """Binary cross-entropy, summed over the band.

    Partial gold says nothing of the spans that it lacks. All that keeps a model from admitting every one is
    that the number of mentions which it expects may not pass the number that `candidates` keeps.
    """
    extent = gold.last - gold.first
    in_band = extent < logits.shape[1]
    positives = logits[gold.first[in_band], extent[in_band]]
    positives = positives[positives.isfinite()]
    if not is_partial:
        return nn.functional.softplus(logits).sum() - positives.sum()
    excess = logits.sigmoid().sum() - MENTIONS_PER_WORD * len(logits) - _SPARE_MENTIONS
    return nn.functional.softplus(-positives).sum() + excess.relu()


def candidates(logits: Tensor) -> Candidates:
    """The likeliest spans, less each that a likelier one crosses. Nested spans do not cross."""
    words, longest = logits.shape
    flat = logits.detach().flatten()
    place = (flat > _CANDIDATE_LOGIT).nonzero()[:, 0]
    best = flat[place].argsort(descending=True, stable=True)[
        : int(MENTIONS_PER_WORD * words) + _SPARE_MENTIONS
    ]
    place, rank = place[best].sort()
    first, extent = place // longest, place % longest
    mirrored = words - 1 - first - extent
    kept = ~(
        _is_crossed(first, extent, rank, words, longest) | _is_crossed(mirrored, extent, rank, words, longest)
    )
    return Candidates(first[kept], (first + extent)[kept], flat[place[kept]])


def _is_crossed(first: Tensor, extent: Tensor, rank: Tensor, words: int, longest: int) -> Tensor:
    """Whether a span of a lower rank begins inside each span and ends after it."""
    best = torch.full((words + longest, longest), len(rank), dtype=torch.int32, device=rank.device)
    best[first, longest - 1 - extent] = rank.int()
    best = best.cummin(
        1
    ).values  # [word, longest - 1 - e]: of the spans from there with an extent of e or more
    inside = torch.arange(1, longest, device=rank.device)
    needed = (extent[:, None] - inside + 1).clamp(min=0)
    rivals = best[first[:, None] + inside, longest - 1 - needed]
    return ((rivals < rank[:, None]) & (needed > 0)).any(1)


def with_gold(found: Candidates, gold: Mentions, words: int) -> tuple[Candidates, Tensor]:
    """Adds the gold mentions that were missed, at -inf. Also each one's gold cluster, or -1."""
    keys = torch.cat([found.first * words + found.last, gold.first * words + gold.last])
    keys, place = keys.unique(return_inverse=True)
    logit, cluster = found.logit.new_full(keys.shape, -torch.inf), torch.full_like(keys, -1)
    logit[place[: len(found.logit)]] = found.logit
    cluster[place[len(found.logit) :]] = gold.cluster
    return Candidates(keys // words, keys % words, logit), cluster

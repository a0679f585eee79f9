"""What a user already knows of a document's clusters, and how it binds a prediction."""

import torch
from torch import Tensor

from g2g.errors import InputError
from g2g.formats.document import Document, Span
from g2g.nn.ranges import members
from g2g.tasks.coref import mentions
from g2g.tasks.coref.graph import Candidates, Mentions, from_clusters, grouped

_CERTAIN = 20.0  # as a logit


def of(document: Document, device: torch.device) -> Mentions:
    words, cluster_of = sum(len(each.words) for each in document.sentences), dict[range, int]()
    for number, cluster in enumerate(document.given_clusters):
        for span in cluster:
            if not isinstance(span, Span) or not 0 <= span.words.start < span.words.stop <= words:
                raise InputError(f"given_clusters: expected spans of the {words} words, got {span!r}")
            if cluster_of.setdefault(span.words, number) != number:
                raise InputError(f"given_clusters: {span.text!r} at word {span.words[0]} is in two clusters")
    return from_clusters(document.given_clusters, device)


def among(found: Candidates, given: Mentions, words: int) -> tuple[Candidates, Tensor]:
    """With the given mentions, and without spans that cross one. Also each one's given cluster, or -1."""
    if not len(given):
        return found, torch.full_like(found.first, -1)
    spans, cluster = mentions.with_gold(found, given, words)
    kept = (cluster >= 0) | ~_crosses(spans, given, words)
    logit = spans.logit.masked_fill(cluster >= 0, _CERTAIN)
    return Candidates(spans.first, spans.last, logit).select(kept), cluster[kept]


def _crosses(spans: Candidates, given: Mentions, words: int) -> Tensor:
    """Whether a given mention begins inside each span and ends after it, or the other way round."""
    word = torch.arange(words, device=given.first.device)
    furthest_end = word.scatter_reduce(0, given.first, given.last, "amax")
    earliest_start = word.scatter_reduce(0, given.last, given.first, "amin")
    owner, inside = members(spans.first, spans.last)
    first, last = spans.first[owner], spans.last[owner]
    leaves = ((inside > first) & (furthest_end[inside] > last)) | (
        (inside < last) & (earliest_start[inside] < first)
    )
    return owner[leaves].bincount(minlength=len(spans.first)) > 0


def bind(predicted: Mentions, given: Mentions, words: int) -> Mentions:
    """Each mention follows the latest given one of its predicted cluster, or else the first."""
    if not len(given):
        return predicted
    # The logits carry each span's predicted cluster through the merge.
    numbered = Candidates(predicted.first, predicted.last, predicted.cluster.double())
    spans, label = mentions.with_gold(numbered, given, words)
    count = len(label)
    index = torch.arange(count, device=label.device)
    cluster = spans.logit.where(spans.logit.isfinite(), count + index).long()
    cluster, order = cluster.sort(stable=True)
    is_given = label[order] >= 0
    latest = index.where(is_given, -1).cummax(0).values
    first = index.where(is_given, count - 1).flip(0).cummin(0).values.flip(0)
    leader = latest.where((latest >= 0) & (cluster[latest] == cluster), first)
    is_led = is_given[leader] & (cluster[leader] == cluster)
    entity = torch.empty_like(index).index_copy_(0, order, (-1 - label[order][leader]).where(is_led, cluster))
    kept = (label >= 0) | ~_crosses(spans, given, words)
    head = spans.last.clone()
    if predicted.head is not None:
        head[spans.logit.isfinite()] = predicted.head
    return grouped(spans.first[kept], spans.last[kept], entity[kept], head[kept])

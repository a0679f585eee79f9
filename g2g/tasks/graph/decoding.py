"""The shapes that a predicted graph may take: which pairs each allows, its loss, and its best pairs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from g2g.errors import InputError
from g2g.formats.document import Sentence, error_at
from g2g.formats.trees import first_fault
from g2g.metrics.edges import edges_of
from g2g.ops import chu_liu_edmonds

_PRIOR = -3.0  # Most pairs have no edge.


def masked(scores: Tensor, sizes: Tensor, decoding: str) -> Tensor:
    """[items, from, to] with -inf where no edge may be. In a tree, the diagonal marks the root."""
    nodes = torch.arange(scores.shape[1], device=scores.device)
    is_real = nodes < sizes[:, None]
    allowed = is_real[:, None] & (is_real[:, :, None] | (decoding == "tree"))  # No softmax over nothing.
    return (scores + _PRIOR).masked_fill(~(allowed.tril() if decoding == "ordered" else allowed), -torch.inf)


def losses(scores: Tensor, gold: Sequence[Tensor], decoding: str) -> Tensor:
    """[items]. `gold` is the item, source and target of each pair, once."""
    item, source, target = gold
    if decoding == "tree":
        by_pair = -scores[item, source].log_softmax(1).gather(1, target[:, None])[:, 0]
        return scores.new_zeros(len(scores)).index_add(0, item, by_pair)
    return nn.functional.softplus(scores).sum((1, 2)).index_add(0, item, -scores[item, source, target])


def best_pairs(scores: Tensor, sizes: Tensor, decoding: str, most_per_node: float) -> tuple[Tensor, ...]:
    """The item, source and target of each."""
    if decoding == "tree":
        arcs = nn.functional.pad(torch.cat([scores.diagonal(0, 1, 2)[..., None], scores], 2), (0, 0, 1, 0))
        heads = chu_liu_edmonds(arcs, sizes + 1)[:, 1:]
        item, source = (heads >= 0).nonzero(as_tuple=True)
        return item, source, (heads[item, source] - 1).where(heads[item, source] > 0, source)
    limits = (sizes * most_per_node).ceil()  # An untrained model may admit every pair.
    score, place = scores.flatten(1).topk(min(int(limits.max()), scores[0].numel()), 1)
    is_within_limit = torch.arange(score.shape[1], device=score.device) < limits[:, None]
    item, rank = ((score > 0) & is_within_limit).nonzero(as_tuple=True)
    return item, place[item, rank] // scores.shape[1], place[item, rank] % scores.shape[1]


def leads_from_parents(sentences: Sequence[Sentence], decoding: str) -> bool:
    """Also checks that the decoding can give each graph. A tree's edges may lead either way."""
    faults = {
        from_parent: [error for sentence in sentences if (error := fault(sentence, decoding, from_parent))]
        for from_parent in (False, True)
    }
    from_parent = len(faults[True]) < len(faults[False])
    if faults[from_parent]:
        raise faults[from_parent][0]
    return from_parent


def fault(sentence: Sentence, decoding: str, from_parent: bool) -> InputError | None:
    """Why the decoding could never give this sentence's edges."""
    pairs = {edge[:2] for edge in edges_of(sentence)}
    if decoding == "ordered" and (forward := sorted(pair for pair in pairs if pair[0] < pair[1])):
        return error_at(
            sentence, 0, f"an ordered graph's edges lead to the same node or back, unlike {[*forward[0]]}"
        )
    if decoding == "tree":
        heads = [0] * (len(sentence.words) + len(sentence.nodes))
        parents = dict(pair[::-1] if from_parent else pair for pair in pairs)
        for child, parent in parents.items():
            heads[child] = 0 if child == parent else parent + 1
        if len(parents) < len(pairs) or first_fault(heads):
            return error_at(
                sentence, 0, "expected a tree: one root, one parent for each other node, and no cycle"
            )
    return None

"""The arithmetic of a tile's cells, which forward and backward share so that they round alike.

i and j are a column and a row of positions, in either order: a sweep of keys has its tiles transposed.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from g2g_kernels.triton_backend.blocks import Place, load_pairs, table_rows
from g2g_kernels.triton_backend.problem import Problem, Table
from g2g_kernels.triton_backend.sweep import near_range

LOG2_E = tl.constexpr(math.log2(math.e))
PARTS = tl.constexpr(8)
_LOWEST = tl.constexpr(-3e38)


class Normaliser(NamedTuple):
    """What turns a row's scores into its softmax. Without natural units, `shift` alone does."""

    shift: tl.tensor  # +inf for a row that sees nothing
    log2_total: tl.tensor


@triton.jit
def fold(p: Problem, at: Place, q: tl.tensor, labels: tl.tensor) -> tl.tensor:
    """q * rel_gate + rel_query."""
    if p.rel_gate is not None:
        q = q.to(tl.float32) * table_rows(p.rel_gate, at, labels)
    if p.rel_query is not None:
        q = q.to(tl.float32) + table_rows(p.rel_query, at, labels)
    return q


@triton.jit
def bias_of(table: Table, at: Place, labels: tl.tensor) -> tl.tensor:
    return tl.load(table.pointer + at.head * table.is_per_head * at.num_labels + labels)


@triton.jit
def labels_of(p: Problem, at: Place, i: tl.tensor, j: tl.tensor) -> tl.tensor:
    labels = 0
    if p.labels is not None:
        labels = load_pairs(p.labels, at, i, j, (i < at.num_queries) & (j < at.num_keys))
        # Keeps look-ups in bounds even if the caller's matrix was changed behind autograd's back.
        labels = tl.minimum(labels.to(tl.uint32), (at.num_labels - 1).to(tl.uint32)).to(tl.int32)
    return labels


@triton.jit
def look_up(
    terms: tl.tensor, at: Place, positions: tl.tensor, length: tl.tensor, labels: tl.tensor
) -> tl.tensor:
    """terms[item, head, positions, labels]."""
    return tl.load(terms + (at.stream * length + tl.minimum(positions, length - 1)) * at.num_labels + labels)


@triton.jit
def scores(
    p: Problem, at: Place, product: tl.tensor, i: tl.tensor, j: tl.tensor, labels: tl.tensor
) -> tl.tensor:
    """From folded queries times keys. `sweep.hide` has yet to apply ranges, padding and holes."""
    score = product * p.scale if p.natural_units else product
    if p.labels is not None:
        if p.query_scores is not None:
            score += look_up(p.query_scores, at, i, at.num_queries, labels)
        if p.key_scores is not None:
            score += look_up(p.key_scores, at, j, at.num_keys, labels)
        if p.segments is not None or p.window is not None:
            first, last = near_range(p, at, i)
            score = tl.where((labels != 0) | (j >= first) & (j < last), score, -float("inf"))
    elif p.rel_bias is not None:
        score += bias_of(p.rel_bias, at, 0)
    if p.mask is not None:
        mask = load_pairs(p.mask, at, i, j, (i < at.num_queries) & (j < at.num_keys))
        score = tl.where(shows(mask), score + addend(mask), -float("inf"))
    return score


@triton.jit
def shows(mask: tl.tensor) -> tl.tensor:
    return mask != 0 if mask.dtype == tl.uint8 else mask.to(tl.float32) != -float("inf")


@triton.jit
def addend(mask: tl.tensor) -> tl.tensor:
    return -0.0 if mask.dtype == tl.uint8 else mask.to(tl.float32)


@triton.jit
def exp_below(p: Problem, score: tl.tensor, top: tl.tensor) -> tl.tensor:
    unit = p.scale * LOG2_E
    return tl.exp2((score - top) * LOG2_E if p.natural_units else score * unit - top * unit)


@triton.jit
def softmax_step(p: Problem, score: tl.tensor, top: tl.tensor, total: tl.tensor) -> tuple:
    """Online softmax: the tile's weights, the factor for all earlier sums, and the new top and total."""
    new_top = tl.maximum(top, tl.max(score, 1))
    shift = tl.where(new_top == -float("inf"), 0.0, new_top)
    weight, decay = (
        exp_below(p, score, shift[:, None]),
        tl.where(top == new_top, 1.0, exp_below(p, top, shift)),
    )
    return weight, decay, new_top, total * decay + tl.sum(weight, 1)


@triton.jit
def partial_sums(tile: tl.tensor) -> tl.tensor:
    """[LINES, PARTS] parts of the rows' sums. A thread holds every eighth cell, so it needs no shuffle."""
    return tl.sum(tl.reshape(tile, [tile.shape[0], tile.shape[1] // PARTS, PARTS]), 1)


@triton.jit
def inverse(total: tl.tensor) -> tl.tensor:
    return tl.where(total == 0, 0.0, 1 / total)


@triton.jit
def load_stats(stats: tl.tensor, at: Place, i: tl.tensor, present: tl.tensor) -> tuple:
    """top and total, as edge_half.py defines them."""
    pair = stats + 2 * (at.stream * at.num_queries + i)
    return tl.load(pair, present, 0.0), tl.load(pair + 1, present, 0.0)


@triton.jit
def store_stats(
    stats: tl.tensor, at: Place, i: tl.tensor, present: tl.tensor, top: tl.tensor, total: tl.tensor
) -> None:
    pair = stats + 2 * (at.stream * at.num_queries + i)
    tl.store(pair, top, present)
    tl.store(pair + 1, total, present)


@triton.jit
def normaliser(p: Problem, top: tl.tensor, total: tl.tensor) -> Normaliser:
    log2_total = tl.where(total == 0, 0.0, tl.log2(total))
    shift = top if p.natural_units else tl.maximum(top * LOG2_E, _LOWEST) + log2_total
    return Normaliser(tl.where(total == 0, float("inf"), shift), log2_total)


@triton.jit
def weights(p: Problem, score: tl.tensor, shift: tl.tensor, log2_total: tl.tensor) -> tl.tensor:
    """The softmax, from the parts of a `Normaliser`."""
    return tl.exp2(
        (score - shift) * LOG2_E - log2_total if p.natural_units else score * (p.scale * LOG2_E) - shift
    )


@triton.jit
def sum_by_label(
    p: Problem,
    sums: tl.tensor,
    at: Place,
    lines: tl.tensor,
    length: tl.tensor,
    labels: tl.tensor,
    tile: tl.tensor,
) -> None:
    """sums[item, head, line, label] += tile, in memory that only this program writes."""
    own = sums + (at.stream * length + lines) * at.num_labels
    if p.sums_in_order:  # One thread makes all additions to an address, tile after tile.
        for label in range(at.num_labels):
            part = tl.sum(tl.where(labels == label, tile, 0.0), 1)
            tl.atomic_add(own + label, part, lines < length, sem="relaxed")
    else:
        tl.atomic_add(own[:, None] + labels, tile, (lines < length)[:, None] & (tile != 0), sem="relaxed")

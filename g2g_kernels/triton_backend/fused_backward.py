"""The fused backward pass: a sweep for the queries' gradients, then one for the keys' and values'.

Two sweeps recompute the weights twice, but need no atomics and no float32 copy of a gradient.

A score's gradient is weight * (grad_weight - mean), with `mean` the row's weighted mean of grad_weight. That
equals grad_out . out, but `out` was rounded, and where one cell holds most of a row the error swamps the true
gradient. So the first sweep takes it only as a guess, sums the exact mean on its way, and corrects that cell.
The second sweep and the edges use the exact mean.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from g2g_kernels.call import Call, Gradients, Tables
from g2g_kernels.triton_backend import blocks, cells, dropout_mask, launch, problem, sweep, table_sums, tiles
from g2g_kernels.triton_backend.blocks import Place
from g2g_kernels.triton_backend.problem import Problem, Rows

_OVER_HALF = tl.constexpr(0.501)


class RowTerms(NamedTuple):
    """What the first sweep leaves for the second: contiguous float32 [B * H, blocks, lines] each."""

    shift: Tensor  # see cells.Normaliser
    log2_total: Tensor
    mean: Tensor
    centre: Tensor  # the mean, less what rel_value[0] adds to the grad_weight of a cell that dropout keeps
    lines: tl.constexpr  # The first sweep fills whole blocks, so the second loads vectors with no mask.


def run(
    call: Call,
    p: Problem,
    out: Tensor,
    stats: Tensor,
    grad_out: Tensor,
    row_mean: Tensor | None,
    grads: Gradients,
    grad_query_scores: Tensor | None = None,
    grad_key_scores: Tensor | None = None,
) -> None:
    """`row_mean` holds the edges' share and is completed, or with label tiles is complete already."""
    batch, heads, num_queries, _ = call.query.shape
    tile, key_tile = tiles.choose("queries", call), tiles.choose("keys", call)
    assert tile.LINES % key_tile.STEP == 0  # See RowTerms.lines.
    count = tiles.blocks(num_queries, tile)
    terms = RowTerms._make(
        [*stats.new_empty((4, batch * heads, count, tile.LINES)), tl.constexpr(tile.LINES)]
    )
    # Folding each tile again would take the second sweep's queries through registers, and stall its pipeline.
    folds = p.rel_gate is not None or p.rel_query is not None
    folded = problem.rows(torch.empty_like(grads.query)) if folds else None

    partial_sums = table_sums.allocate(grads.tables, batch * count, heads, 1)
    inputs = (problem.rows(out), stats, problem.rows(grad_out), row_mean)
    outputs = (terms, folded, problem.rows(grads.query), partial_sums, grad_query_scores)
    launch.over_queries(differentiate_queries, call, tile, p, *inputs, *outputs)

    inputs_of_keys = (folded or p.query, problem.rows(grad_out), terms)
    outputs_of_keys = (problem.rows(grads.key), problem.rows(grads.value), grad_key_scores)
    of_tables = (partial_sums, grads.tables, batch * count)
    launch.over_keys(differentiate_keys, call, key_tile, p, *inputs_of_keys, *outputs_of_keys, *of_tables)


@launch.kernel
def differentiate_queries(
    p: Problem,
    out: Rows,
    stats: tl.tensor,
    grad_out: Rows,
    row_mean: tl.tensor,
    terms: RowTerms,
    folded_query: Rows,
    grad_query: Rows,
    partial_sums: Tables,
    grad_query_scores: tl.tensor,
    num_queries: tl.int32,
    num_keys: tl.int32,
    num_labels: tl.int32,
    LINES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    stream, first = blocks.own_block(num_queries, LINES, p.is_causal)
    at = blocks.place(p, stream, num_queries, num_keys, num_labels)
    i = first + tl.arange(0, LINES)
    present, slots = i < num_queries, at.stream * num_queries + i
    top, total = cells.load_stats(stats, at, i, present)
    sees_any = total != 0  # The other rows are padding, and may hold NaN.
    norm = cells.normaliser(p, top, total)
    hash_keys = dropout_mask.stream_keys(p, at)

    q = blocks.load_rows(p.query, at.item, at.head, i, sees_any)
    folded = blocks.rounded(cells.fold(p, at, q, 0), q.dtype)
    if folded_query is not None:
        blocks.store_rows(folded_query, at.item, at.head, i, present, folded)
    upstream = blocks.load_rows(grad_out, at.item, at.head, i, sees_any)
    zeros = tl.full([LINES], 0, tl.float32)
    plain_value = zeros
    if p.rel_value is not None:
        plain_value = tl.sum(upstream.to(tl.float32) * blocks.table_rows(p.rel_value, at, 0), 1)
        if p.dropout is not None:
            plain_value *= p.dropout.keep_scale
    if p.labels is not None:
        guess = tl.load(row_mean + slots, present, 0.0)
    else:
        result = blocks.load_rows(out, at.item, at.head, i, sees_any)
        guess = tl.sum(upstream.to(tl.float32) * result.to(tl.float32), 1)
    centre = guess - plain_value
    tl.store(terms.shift + _term_slots(terms, at, i), norm.shift)
    tl.store(terms.log2_total + _term_slots(terms, at, i), norm.log2_total)

    grad_folded = tl.full([LINES, p.query.width], 0, tl.float32)
    no_parts = tl.full([LINES, cells.PARTS], 0, tl.float32)
    weight_parts, kept_parts, grad_parts = no_parts, no_parts, no_parts
    dominant = tl.full([LINES], -1, tl.int32)  # the key with over half the weight
    keys, holes = sweep.begin(p, at, first, LINES, STEP, False)
    for start in range(keys.start, keys.stop, STEP):
        j = tl.multiple_of(start, STEP) + tl.arange(0, STEP)
        live = sweep.live_keys(p, at, j)
        k = blocks.load_rows(p.key, at.item, at.kv_head, j, live)
        v = blocks.load_rows(p.value, at.item, at.kv_head, j, live)
        labels = cells.labels_of(p, at, i[:, None], j[None, :])
        product = blocks.dot(p, folded, tl.trans(k))
        score = cells.scores(p, at, product, i[:, None], j[None, :], labels)
        score, holes = sweep.hide(p, at, keys, holes, score, i, start, False)
        weight = cells.weights(p, score, norm.shift[:, None], norm.log2_total[:, None])
        grad_weight = blocks.dot(p, upstream, tl.trans(v))
        keeps = True if p.dropout is None else dropout_mask.tile_keeps(p, hash_keys, i, start, STEP, False)
        kept, grad_score = grad_scores(
            p, at, i[:, None], labels, weight, grad_weight, keeps, guess[:, None], centre[:, None]
        )
        grad_folded = blocks.finished(blocks.dot(p, grad_score, k, grad_folded))
        if grad_query_scores is not None:
            cells.sum_by_label(p, grad_query_scores, at, i, num_queries, labels, grad_score)
        if p.labels is None:
            grad_parts += cells.partial_sums(grad_score)
            dominant = _find_dominant(weight, start, dominant)
            if p.by_query is not None:
                weight_parts += cells.partial_sums(weight)
            if p.dropout is not None:
                kept_parts += cells.partial_sums(kept)
    weight_sum, kept_sum, grad_sum = tl.sum(weight_parts, 1), tl.sum(kept_parts, 1), tl.sum(grad_parts, 1)

    # The shift gives 0. The compiler cannot tell, and so keeps no addresses in registers through the sweep.
    i = first + (num_labels >> 31) + tl.arange(0, LINES)
    present, slots = i < num_queries, at.stream * num_queries + i
    _, total = cells.load_stats(stats, at, i, present)
    sees_any = total != 0

    excess, grad_constant = grad_sum, zeros  # The mean exceeds the guess by `excess`.
    if p.by_query is not None:
        bounds = blocks.own_vector(p.by_query, at, num_queries) + i
        has_edges = tl.load(bounds, present, 0) < tl.load(bounds + 1, present, 0)
        edges_share = tl.load(row_mean + slots, present, 0.0) - guess * (1 - weight_sum)
        excess += tl.where(has_edges, edges_share, 0.0)
        # A row's score gradients sum to 0, so label 0's constant has a gradient only beside edges.
        grad_constant = tl.where(has_edges, grad_sum - excess * weight_sum, 0.0)
        tl.debug_barrier()  # Other warps may hold copies of a row, and must have read it.
        tl.store(row_mean + slots, guess + excess, present)
    else:
        weight_sum = sees_any.to(tl.float32)
    if p.labels is None:
        top_key = blocks.load_rows(
            p.key, at.item, at.kv_head, dominant, (dominant >= 0) & (dominant < num_keys)
        )
        grad_folded -= (excess * cells.inverse(total))[:, None] * top_key.to(tl.float32)

    tl.store(terms.mean + _term_slots(terms, at, i), guess + excess)
    tl.store(terms.centre + _term_slots(terms, at, i), guess + excess - plain_value)

    grad_folded *= p.scale
    grad_q = grad_folded
    if p.rel_gate is not None:
        grad_q *= blocks.table_rows(p.rel_gate, at, 0)
    if p.rel_key is not None:
        grad_q += (p.scale * grad_constant)[:, None] * blocks.table_rows(p.rel_key, at, 0)
    blocks.store_rows(grad_query, at.item, at.head, i, present, grad_q)
    kept_sum = weight_sum if p.dropout is None else kept_sum * p.dropout.keep_scale
    _sum_label_zero(p, at, partial_sums, grad_out, i, sees_any, grad_folded, grad_constant, kept_sum)


@launch.kernel
def differentiate_keys(
    p: Problem,
    folded_query: Rows,
    grad_out: Rows,
    terms: RowTerms,
    grad_key: Rows,
    grad_value: Rows,
    grad_key_scores: tl.tensor,
    partial_sums: Tables,
    grad_tables: Tables,
    num_parts: tl.int32,
    num_queries: tl.int32,
    num_keys: tl.int32,
    num_labels: tl.int32,
    LINES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Tiles are [keys, queries], so that the weights are the left operand of both sums."""
    table_sums.begin_gradients(p, partial_sums, grad_tables, num_parts, num_labels)
    kv_stream, first = blocks.own_block(num_keys, LINES, False)
    j = first + tl.arange(0, LINES)
    grad_k = tl.full([LINES, p.key.width], 0, tl.float32)
    grad_v = tl.full([LINES, p.value.width], 0, tl.float32)
    for member in range(p.group):
        at = blocks.place(p, kv_stream * p.group + member, num_queries, num_keys, num_labels)
        live = sweep.live_keys(p, at, j)
        k = blocks.load_rows(p.key, at.item, at.kv_head, j, live)
        v = blocks.load_rows(p.value, at.item, at.kv_head, j, live)
        hash_keys = dropout_mask.stream_keys(p, at)
        queries, holes = sweep.begin(p, at, first, LINES, STEP, True)
        for start in range(queries.start, queries.stop, STEP):
            i = tl.multiple_of(start, STEP) + tl.arange(0, STEP)
            present, slots = i < num_queries, _term_slots(terms, at, i)
            shift = tl.load(terms.shift + slots)[None, :]
            log2_total = tl.load(terms.log2_total + slots)[None, :]
            centre = tl.load(terms.centre + slots)[None, :]
            mean = centre if p.rel_value is None else tl.load(terms.mean + slots)[None, :]
            if p.mask is not None and not p.mask.is_per_key:  # It can make queries padding too.
                present = tl.load(terms.shift + slots) != float("inf")
            folded = blocks.load_rows(folded_query, at.item, at.head, i, present)
            upstream = blocks.load_rows(grad_out, at.item, at.head, i, present)

            labels = cells.labels_of(p, at, i[None, :], j[:, None])
            product = blocks.dot(p, k, tl.trans(folded))
            score = cells.scores(p, at, product, i[None, :], j[:, None], labels)
            score, holes = sweep.hide(p, at, queries, holes, score, j, start, True)
            weight = cells.weights(p, score, shift, log2_total)
            grad_weight = blocks.dot(p, v, tl.trans(upstream))
            keeps = True if p.dropout is None else dropout_mask.tile_keeps(p, hash_keys, j, start, STEP, True)
            kept, grad_score = grad_scores(
                p, at, i[None, :], labels, weight, grad_weight, keeps, mean, centre
            )
            grad_v = blocks.finished(blocks.dot(p, kept, upstream, grad_v))
            grad_k = blocks.finished(blocks.dot(p, grad_score, folded, grad_k))
            if grad_key_scores is not None:
                cells.sum_by_label(p, grad_key_scores, at, j, num_keys, labels, grad_score)

    if p.dropout is not None:
        grad_v *= p.dropout.keep_scale
    own = blocks.place(p, kv_stream * p.group, num_queries, num_keys, num_labels)
    blocks.store_rows(grad_key, own.item, own.kv_head, j, j < num_keys, grad_k * p.scale)
    blocks.store_rows(grad_value, own.item, own.kv_head, j, j < num_keys, grad_v)


@triton.jit
def grad_scores(
    p: Problem,
    at: Place,
    i: tl.tensor,
    labels: tl.tensor,
    weight: tl.tensor,
    grad_weight: tl.tensor,
    keeps: tl.tensor,
    mean: tl.tensor,
    centre: tl.tensor,
) -> tuple:
    """From grad_out . v: the weights that dropout keeps, not yet rescaled, and the scores' gradients."""
    if p.grad_weights is not None:
        grad_weight += cells.look_up(p.grad_weights, at, i, at.num_queries, labels)
    if p.dropout is None:
        kept, deviation = weight, grad_weight - centre
    else:
        kept = tl.where(keeps, weight, 0.0)
        deviation = tl.where(keeps, grad_weight * p.dropout.keep_scale - centre, -mean)
    return kept, weight * deviation


@triton.jit
def _find_dominant(weight: tl.tensor, start: tl.tensor, so_far: tl.tensor) -> tl.tensor:
    """Weights order as their bits do: one integer maximum finds the largest, and in the last bits its key."""
    STEP: tl.constexpr = weight.shape[1]
    best = tl.max(weight.to(tl.int32, bitcast=True) & -STEP | tl.arange(0, STEP)[None, :], 1)
    return tl.where(best.to(tl.float32, bitcast=True) > _OVER_HALF, start + (best & STEP - 1), so_far)


@triton.jit
def _term_slots(terms: RowTerms, at: Place, i: tl.tensor) -> tl.tensor:
    return at.stream * ((at.num_queries + terms.lines - 1) // terms.lines) * terms.lines + i


@triton.jit
def _sum_label_zero(
    p: Problem,
    at: Place,
    partial_sums: Tables,
    grad_out: Rows,
    i: tl.tensor,
    sees_any: tl.tensor,
    grad_folded: tl.tensor,
    grad_constant: tl.tensor,
    kept_sum: tl.tensor,
) -> None:
    """This block's share of row 0 of each table."""
    per_item = (at.num_queries + i.shape[0] - 1) // i.shape[0]
    slot = at.head * (tl.num_programs(0) // p.heads) + at.item * per_item + tl.program_id(0) % per_item
    q = blocks.load_rows(p.query, at.item, at.head, i, sees_any).to(tl.float32)
    if partial_sums.key is not None:
        table_sums.store(
            partial_sums.key, p.rel_key, slot, True, p.scale * tl.sum(grad_constant[:, None] * q, 0)[None, :]
        )
    if partial_sums.query is not None:
        table_sums.store(partial_sums.query, p.rel_query, slot, True, tl.sum(grad_folded, 0)[None, :])
    if partial_sums.gate is not None:
        table_sums.store(partial_sums.gate, p.rel_gate, slot, True, tl.sum(grad_folded * q, 0)[None, :])
    if partial_sums.bias is not None:
        tl.store(partial_sums.bias + slot, tl.sum(grad_constant))
    if partial_sums.value is not None:
        upstream = blocks.load_rows(grad_out, at.item, at.head, i, sees_any).to(tl.float32)
        table_sums.store(
            partial_sums.value, p.rel_value, slot, True, tl.sum(kept_sum[:, None] * upstream, 0)[None, :]
        )

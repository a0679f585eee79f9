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
from g2g_kernels.triton_backend import (
    band,
    blocks,
    cells,
    dropout_mask,
    launch,
    mask_gradient,
    position_gradients,
    problem,
    row_terms,
    sweep,
    table_sums,
    tiles,
)
from g2g_kernels.triton_backend.band import Corner
from g2g_kernels.triton_backend.blocks import Place
from g2g_kernels.triton_backend.position_gradients import Sums
from g2g_kernels.triton_backend.problem import Problem, Rows
from g2g_kernels.triton_backend.row_terms import RowTerms

_OVER_HALF = tl.constexpr(0.501)


class ZoneSums(NamedTuple):
    """Of each query's cells on one side of the band."""

    grad_score: tl.tensor  # by the guess of the mean
    weight: tl.tensor
    kept: tl.tensor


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
    """`row_mean` holds the edges' share and is completed, or with label tiles is complete already.

    The gradients of the position tables arrive zeroed.
    """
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
    ends, end_sums = position_gradients.allocate_ends(call)
    inputs = (problem.rows(out), stats, problem.rows(grad_out), row_mean)
    outputs = (terms, folded, problem.rows(grads.query), partial_sums, grad_query_scores, end_sums)
    launch.over_queries(differentiate_queries, call, tile, p, *inputs, *outputs)

    key_sums = mask_gradient.allocate_key_sums(call, grads.mask)
    inputs_of_keys = (folded or p.query, problem.rows(grad_out), terms)
    outputs_of_keys = (
        problem.rows(grads.key),
        problem.rows(grads.value),
        grad_key_scores,
        end_sums,
        key_sums,
    )
    of_tables = (partial_sums, grads.tables, batch * count)
    launch.over_keys(differentiate_keys, call, key_tile, p, *inputs_of_keys, *outputs_of_keys, *of_tables)

    if ends is not None:
        position_gradients.add_of_tiles(call, p, terms, grad_out, ends, grads.positions)
    if grads.mask is not None:
        mask_gradient.fill_of_tiles(call, p, terms, grad_out, key_sums, grads.mask)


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
    end_sums: Sums,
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
    tl.store(terms.shift + row_terms.slots(terms, at, i), norm.shift)
    tl.store(terms.log2_total + row_terms.slots(terms, at, i), norm.log2_total)

    grad_folded = tl.full([LINES, p.query.width], 0, tl.float32)
    grad_by_positions = grad_folded
    no_parts = tl.full([LINES, cells.PARTS], 0, tl.float32)
    weight_parts, kept_parts, grad_parts = no_parts, no_parts, no_parts
    dominant = tl.full([LINES], -1, tl.int32)  # the key with over half the weight
    keys, holes = sweep.begin(p, at, first, LINES, STEP, False)
    for zone in tl.static_range(1 if p.middle is None else 3):
        span = band.span(p, keys, first, LINES, zone)
        zone_grads, zone_weights, zone_kept = no_parts, no_parts, no_parts
        for offset in tl.range(span.start, span.stop, STEP, num_stages=band.stages(zone, p.has_windows)):
            start = span.origin + offset
            corner = Corner(first, start)
            j = tl.multiple_of(start, STEP) + tl.arange(0, STEP)
            live = sweep.live_keys(p, at, j)
            k = blocks.load_rows(p.key, at.item, at.kv_head, j, live)
            v = blocks.load_rows(p.value, at.item, at.kv_head, j, live)
            labels = cells.labels_of(p, at, i[:, None], j[None, :])
            product = blocks.dot(p, folded, tl.trans(k))
            score = band.scores(p, at, product, q, k, i[:, None], j[None, :], labels, corner, zone, False)
            score, holes = sweep.hide(p, at, keys, holes, score, i, start, False)
            weight = cells.weights(p, score, norm.shift[:, None], norm.log2_total[:, None])
            grad_weight = blocks.dot(p, upstream, tl.trans(v))
            grad_weight = band.grad_weights(p, at, grad_weight, upstream, corner, zone, False)
            keeps = (
                True if p.dropout is None else dropout_mask.tile_keeps(p, hash_keys, i, start, STEP, False)
            )
            kept, grad_score = row_terms.grad_scores(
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
            if zone == band.BAND:
                if p.pos_key is not None:
                    grad_by_positions = band.add_rows(
                        p, at, grad_by_positions, grad_score, p.pos_key, corner, False
                    )
            elif p.middle is not None:
                zone_grads += cells.partial_sums(grad_score)
                zone_weights += cells.partial_sums(weight)
                zone_kept += cells.partial_sums(kept)
        after = ZoneSums(tl.sum(zone_grads, 1), tl.sum(zone_weights, 1), tl.sum(zone_kept, 1))
        if zone == band.BEFORE:
            before = after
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

    tl.store(terms.mean + row_terms.slots(terms, at, i), guess + excess)
    tl.store(terms.centre + row_terms.slots(terms, at, i), guess + excess - plain_value)

    grad_folded *= p.scale
    grad_q = grad_folded
    if p.rel_gate is not None:
        grad_q *= blocks.table_rows(p.rel_gate, at, 0)
    if p.rel_key is not None:
        grad_q += (p.scale * grad_constant)[:, None] * blocks.table_rows(p.rel_key, at, 0)
    if p.middle is not None:
        grad_by_positions += _finish_zone(
            p, at, end_sums, grad_out, first, sees_any, before, excess, band.BEFORE
        )
        grad_by_positions += _finish_zone(
            p, at, end_sums, grad_out, first, sees_any, after, excess, band.AFTER
        )
    if p.pos_key is not None:
        if p.labels is None:
            ahead = dominant - first + band.reach(p, LINES)
            in_band = (dominant >= 0) & (ahead >= 0) & (ahead < 2 * band.reach(p, LINES) + LINES)
            top_row = blocks.load_rows(
                p.pos_key, at.item, at.head, band.row_of_pairs(p, i, dominant), in_band
            )
            grad_by_positions -= (excess * cells.inverse(total))[:, None] * top_row.to(tl.float32)
        grad_q += p.scale * grad_by_positions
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
    end_sums: Sums,
    key_sums: tl.tensor,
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
        grad_parts = tl.full([LINES, cells.PARTS], 0, tl.float32)
        queries, holes = sweep.begin(p, at, first, LINES, STEP, True)
        for zone in tl.static_range(1 if p.middle is None else 3):
            span = band.span(p, queries, first, LINES, zone)
            zone_parts = tl.full([LINES, cells.PARTS], 0, tl.float32)
            for offset in tl.range(span.start, span.stop, STEP, num_stages=band.stages(zone, p.has_windows)):
                start = span.origin + offset
                corner = Corner(first, start)
                i = tl.multiple_of(start, STEP) + tl.arange(0, STEP)
                present, slots = i < num_queries, row_terms.slots(terms, at, i)
                shift = tl.load(terms.shift + slots)[None, :]
                log2_total = tl.load(terms.log2_total + slots)[None, :]
                centre = tl.load(terms.centre + slots)[None, :]
                mean = centre if p.rel_value is None else tl.load(terms.mean + slots)[None, :]
                if p.mask is not None and not p.mask.is_per_key:  # It can make queries padding too.
                    present = tl.load(terms.shift + slots) != float("inf")
                elif p.live is not None and (p.is_causal or p.segments is not None or p.window is not None):
                    present = tl.load(terms.shift + slots) != float("inf")  # Its range may be all padding.
                folded = blocks.load_rows(folded_query, at.item, at.head, i, present)
                upstream = blocks.load_rows(grad_out, at.item, at.head, i, present)
                q = folded
                if p.pos_key is not None and (p.rel_gate is not None or p.rel_query is not None):
                    q = blocks.load_rows(p.query, at.item, at.head, i, present)

                labels = cells.labels_of(p, at, i[None, :], j[:, None])
                product = blocks.dot(p, k, tl.trans(folded))
                score = band.scores(p, at, product, q, k, i[None, :], j[:, None], labels, corner, zone, True)
                score, holes = sweep.hide(p, at, queries, holes, score, j, start, True)
                weight = cells.weights(p, score, shift, log2_total)
                grad_weight = blocks.dot(p, v, tl.trans(upstream))
                grad_weight = band.grad_weights(p, at, grad_weight, upstream, corner, zone, True)
                keeps = (
                    True if p.dropout is None else dropout_mask.tile_keeps(p, hash_keys, j, start, STEP, True)
                )
                kept, grad_score = row_terms.grad_scores(
                    p, at, i[None, :], labels, weight, grad_weight, keeps, mean, centre
                )
                grad_v = blocks.finished(blocks.dot(p, kept, upstream, grad_v))
                grad_k = blocks.finished(blocks.dot(p, grad_score, folded, grad_k))
                if grad_key_scores is not None:
                    cells.sum_by_label(p, grad_key_scores, at, j, num_keys, labels, grad_score)
                if key_sums is not None:
                    grad_parts += cells.partial_sums(grad_score)
                if p.pos_query is not None:
                    if zone == band.BAND:
                        grad_k = band.add_rows(p, at, grad_k, grad_score, p.pos_query, corner, True)
                    else:
                        zone_parts += cells.partial_sums(grad_score)
            if p.pos_query is not None and zone != band.BAND:
                grad = tl.sum(zone_parts, 1)[:, None]
                grad_k += grad * band.end_row(p, at, p.pos_query, zone, True)
                share = p.scale * grad * k.to(tl.float32)
                position_gradients.store_end(at, end_sums.query, first, band.end_of(zone, True), share)
        if key_sums is not None:
            tl.store(key_sums + at.stream * num_keys + j, tl.sum(grad_parts, 1), j < num_keys)

    if p.dropout is not None:
        grad_v *= p.dropout.keep_scale
    own = blocks.place(p, kv_stream * p.group, num_queries, num_keys, num_labels)
    blocks.store_rows(grad_key, own.item, own.kv_head, j, j < num_keys, grad_k * p.scale)
    blocks.store_rows(grad_value, own.item, own.kv_head, j, j < num_keys, grad_v)


@triton.jit
def _finish_zone(
    p: Problem,
    at: Place,
    sums: Sums,
    grad_out: Rows,
    first: tl.tensor,
    sees_any: tl.tensor,
    zone: ZoneSums,
    excess: tl.tensor,
    ZONE: tl.constexpr,
) -> tl.tensor:
    """Stores the block's share of one end of the position tables. Returns the zone's share of grad_query."""
    i, grad = first + tl.arange(0, excess.shape[0]), (zone.grad_score - excess * zone.weight)[:, None]
    grad_q = tl.full([excess.shape[0], p.query.width], 0, tl.float32)
    if sums.key is not None:
        q = blocks.load_rows(p.query, at.item, at.head, i, sees_any).to(tl.float32)
        position_gradients.store_end(at, sums.key, first, band.end_of(ZONE, False), p.scale * grad * q)
        grad_q = grad * band.end_row(p, at, p.pos_key, ZONE, False)
    if sums.value is not None:
        upstream = blocks.load_rows(grad_out, at.item, at.head, i, sees_any).to(tl.float32)
        kept = zone.kept if p.dropout is None else zone.kept * p.dropout.keep_scale
        position_gradients.store_end(
            at, sums.value, first, band.end_of(ZONE, False), kept[:, None] * upstream
        )
    if sums.bias is not None:
        position_gradients.store_end(at, sums.bias, first, band.end_of(ZONE, False), grad)
    return grad_q


@triton.jit
def _find_dominant(weight: tl.tensor, start: tl.tensor, so_far: tl.tensor) -> tl.tensor:
    """Weights order as their bits do: one integer maximum finds the largest, and in the last bits its key."""
    STEP: tl.constexpr = weight.shape[1]
    best = tl.max(weight.to(tl.int32, bitcast=True) & -STEP | tl.arange(0, STEP)[None, :], 1)
    return tl.where(best.to(tl.float32, bitcast=True) > _OVER_HALF, start + (best & STEP - 1), so_far)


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

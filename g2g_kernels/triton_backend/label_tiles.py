"""Attention over a label matrix.

Each relation term is a product with a table, [N, L] per head, in which a cell looks its label up. The value
term and the tables' gradients go the other way: cells are summed by label, and the sums multiplied out.
"""

from dataclasses import replace

import torch
import triton.language as tl
from torch import Tensor

from g2g_kernels.call import Call, Gradients, Tables
from g2g_kernels.triton_backend import (
    band,
    blocks,
    cells,
    dropout_mask,
    fused_backward,
    fused_forward,
    launch,
    positions,
    problem,
    sweep,
    tiles,
)
from g2g_kernels.triton_backend.band import Corner
from g2g_kernels.triton_backend.problem import Problem, Rows

NO_TABLES = Tables(None, None, None, None, None)
FEW_LABELS = 16  # Up to here, atomics would mostly collide, and a pass over the tile per label is short.


def forward(call: Call, out: Tensor, stats: Tensor) -> None:
    tables = _used_rows(call, call.tables)
    p = _problem(call, tables, None, None)
    fused_forward.run(call, p, out, stats)
    if tables.value is not None:  # A sweep of its own: sums in memory cannot follow a running maximum.
        weight_sums = _zeros_by_label(call, call.query)
        launch.over_queries(weigh, call, tiles.choose("queries", call), p, stats, None, weight_sums, None)
        out += weight_sums @ tables.value


def backward(call: Call, out: Tensor, stats: Tensor, grad_out: Tensor, grads: Gradients) -> None:
    grads.zero_tables()
    tables, grad_tables = _used_rows(call, call.tables), _used_rows(call, grads.tables)
    p = _problem(call, tables, stats, grad_out)
    sees_any = stats[..., 1:] != 0  # The other rows are padding, and may hold NaN.

    row_mean = stats.new_empty(stats.shape[:3])
    weight_sums = None if tables.value is None and tables.bias is None else _zeros_by_label(call, call.query)
    tile = tiles.choose("queries", call)
    launch.over_queries(weigh, call, tile, p, stats, problem.rows(grad_out), weight_sums, row_mean)
    if weight_sums is not None and tables.value is not None:
        _store(grad_tables.value, weight_sums.mT @ grad_out.where(sees_any, 0).float())
    heaviest = None if weight_sums is None else weight_sums.argmax(-1, keepdim=True)
    del weight_sums

    by_query = None if tables.key is None and tables.bias is None else _zeros_by_label(call, call.query)
    by_key = None if tables.query is None else _zeros_by_label(call, call.key)
    fused_backward.run(
        call, p, out, stats, grad_out, row_mean, grads._replace(tables=NO_TABLES), by_query, by_key
    )
    del p
    if by_query is not None and heaviest is not None:
        # A row's score gradients sum to 0. What rounding leaves comes mostly from its heaviest label.
        by_query.scatter_add_(-1, heaviest, -by_query.sum(-1, keepdim=True))
    if by_query is not None and tables.bias is not None:
        _store(grad_tables.bias, by_query.sum(2)[..., None])
    if by_query is not None and tables.key is not None:
        grads.query.add_(by_query @ tables.key, alpha=call.scale)
        _store(grad_tables.key, call.scale * (by_query.mT @ call.query.where(sees_any, 0).float()))
    if by_key is not None and tables.query is not None:
        per_head = (by_key @ tables.query).unflatten(1, (call.key.shape[1], -1))
        grads.key.add_(per_head.sum(2) if per_head.shape[2] > 1 else per_head[:, :, 0], alpha=call.scale)
        _store(grad_tables.query, call.scale * (by_key.mT @ _keys_per_head(call)))


def _problem(call: Call, tables: Tables, stats: Tensor | None, grad_out: Tensor | None) -> Problem:
    assert call.graph is not None and call.graph.matrix is not None
    query_scores = key_scores = grad_weights = None
    if tables.key is not None:
        query_scores = call.query.float() @ (call.scale * tables.key.mT)
    if tables.bias is not None:
        query_scores = _zeros_by_label(call, call.query) if query_scores is None else query_scores
        query_scores += tables.bias.mT
    if tables.query is not None:
        key_scores = _keys_per_head(call) @ (call.scale * tables.query.mT)
    if tables.value is not None and grad_out is not None:
        grad_weights = grad_out.float() @ tables.value.mT
    return positions.for_tiles(replace(call, tables=NO_TABLES), stats, grad_out)._replace(
        labels=problem.pairs(call.graph.matrix[:, None]),
        query_scores=_contiguous(query_scores),
        key_scores=_contiguous(key_scores),
        grad_weights=_contiguous(grad_weights),
        sums_in_order=tl.constexpr(
            call.graph.max_label < FEW_LABELS or torch.are_deterministic_algorithms_enabled()
        ),
        natural_units=tl.constexpr(True),
    )


def _contiguous(x: Tensor | None) -> Tensor | None:
    return None if x is None else x.contiguous()


def _used_rows(call: Call, tables: Tables) -> Tables:
    return Tables(*(None if x is None else x[:, : problem.sizes(call)["num_labels"]] for x in tables))


def _zeros_by_label(call: Call, side: Tensor) -> Tensor:
    shape = (*call.query.shape[:2], side.shape[2], problem.sizes(call)["num_labels"])
    return side.new_zeros(shape, dtype=torch.float32)


def _keys_per_head(call: Call) -> Tensor:
    """float32 [B, H, Nk, D], with zeros for padding."""
    group = call.query.shape[1] // call.key.shape[1]
    key = call.key[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2)
    live = call.live_keys()
    return (key if live is None else key.where(live.mT, 0)).float()


def _store(grad: Tensor | None, per_item_and_head: Tensor) -> None:
    assert grad is not None
    grad.copy_(per_item_and_head.sum_to_size(grad.shape))


@launch.kernel
def weigh(
    p: Problem,
    stats: tl.tensor,
    grad_out: Rows,
    weight_sums: tl.tensor,
    row_mean: tl.tensor,
    num_queries: tl.int32,
    num_keys: tl.int32,
    num_labels: tl.int32,
    LINES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Sums each row's weights after dropout by label and, given `grad_out`, finds its exact mean."""
    stream, first = blocks.own_block(num_queries, LINES, p.is_causal)
    at = blocks.place(p, stream, num_queries, num_keys, num_labels)
    i = first + tl.arange(0, LINES)
    top, total = cells.load_stats(stats, at, i, i < num_queries)
    norm = cells.normaliser(p, top, total)
    hash_keys = dropout_mask.stream_keys(p, at)
    q = blocks.load_rows(p.query, at.item, at.head, i, total != 0)
    if grad_out is not None:
        upstream = blocks.load_rows(grad_out, at.item, at.head, i, total != 0)

    mean = tl.full([LINES], 0, tl.float32)
    keys, holes = sweep.begin(p, at, first, LINES, STEP, False)
    for zone in tl.static_range(1 if p.middle is None else 3):
        span = band.span(p, keys, first, LINES, zone)
        for offset in tl.range(span.start, span.stop, STEP, num_stages=band.stages(zone, p.has_windows)):
            start = span.origin + offset
            corner = Corner(first, start)
            j = tl.multiple_of(start, STEP) + tl.arange(0, STEP)
            live = sweep.live_keys(p, at, j)
            k = blocks.load_rows(p.key, at.item, at.kv_head, j, live)
            labels = cells.labels_of(p, at, i[:, None], j[None, :])
            product = blocks.dot(p, q, tl.trans(k))
            score = band.scores(p, at, product, q, k, i[:, None], j[None, :], labels, corner, zone, False)
            score, holes = sweep.hide(p, at, keys, holes, score, i, start, False)
            weight = cells.weights(p, score, norm.shift[:, None], norm.log2_total[:, None])
            if p.dropout is not None:
                keeps = dropout_mask.tile_keeps(p, hash_keys, i, start, STEP, False)
                weight = tl.where(keeps, weight * p.dropout.keep_scale, 0.0)
            if weight_sums is not None:
                cells.sum_by_label(p, weight_sums, at, i, num_queries, labels, weight)
            if grad_out is not None:
                v = blocks.load_rows(p.value, at.item, at.kv_head, j, live)
                grad_weight = blocks.dot(p, upstream, tl.trans(v))
                grad_weight = band.grad_weights(p, at, grad_weight, upstream, corner, zone, False)
                if p.grad_weights is not None:
                    grad_weight += cells.look_up(p.grad_weights, at, i[:, None], num_queries, labels)
                mean += tl.sum(weight * grad_weight, 1)
    if grad_out is not None:
        tl.store(row_mean + at.stream * num_queries + i, mean, i < num_queries)

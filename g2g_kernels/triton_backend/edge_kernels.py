"""The kernels of the edge half, whose formulas are in g2g_kernels/edge_half.py.

A program owns a block of queries, keys or labels. Their edges are one run of a sorted list, which it takes
STEP at a time, however they are spread over the lines: a hub costs no more per edge than a leaf. A matrix
[LINES, STEP] that holds each edge's coefficient in its own line turns the sums per line into one tl.dot.
"""

# Which members of a Problem are None is settled when a kernel is compiled, by its caller.
# mypy: disable-error-code="union-attr"

from typing import NamedTuple

import triton
import triton.language as tl

from g2g_kernels.call import Tables
from g2g_kernels.triton_backend import band, blocks, cells, dropout_mask, launch, table_sums
from g2g_kernels.triton_backend.blocks import Place
from g2g_kernels.triton_backend.problem import Pointer, Problem, Rows


class EdgeList(NamedTuple):
    """The fields of `Layout` that `Problem` lacks."""

    row: Pointer
    label: Pointer
    by_col: Pointer
    by_label: Pointer
    label_start: Pointer


class Run(NamedTuple):
    """The edges of a block of lines."""

    start: tl.tensor
    stop: tl.tensor
    line_start: tl.tensor
    line_stop: tl.tensor


@launch.kernel
def merge(
    p: Problem,
    graph: EdgeList,
    out: Rows,
    stats: tl.tensor,
    num_queries: tl.int32,
    num_keys: tl.int32,
    num_labels: tl.int32,
    LINES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    stream, first = blocks.own_block(num_queries, LINES, False)
    at = blocks.place(p, stream, num_queries, num_keys, num_labels)
    run = _run(blocks.own_vector(p.by_query, at, num_queries), first, num_queries, LINES)
    if run.start < run.stop:
        lines, has_edges = first + tl.arange(0, LINES), run.line_start < run.line_stop
        hash_keys = dropout_mask.stream_keys(p, at)
        top, total = cells.load_stats(stats, at, lines, has_edges)
        result = blocks.load_rows(out, at.item, at.head, lines, has_edges).to(tl.float32) * total[:, None]
        for start in range(run.start, run.stop, STEP):
            edge = start + tl.arange(0, STEP)
            i, j, label = _ends(p, graph, at, edge, edge < run.stop)
            score, visible = _scores(p, at, i, j, label, edge < run.stop)
            spread = tl.where(_owns(run, edge) & visible[None, :], score[None, :], -float("inf"))
            weight, decay, top, total = cells.softmax_step(p, spread, top, total)
            if p.dropout is not None:
                weight *= _kept(p, hash_keys, i, j)[None, :]
            result = blocks.dot(p, weight, _values(p, at, i, j, label, visible), result * decay[:, None])
        tl.debug_barrier()  # Other warps may hold copies of a row, and must have read it.
        blocks.store_rows(out, at.item, at.head, lines, has_edges, result * cells.inverse(total)[:, None])
        cells.store_stats(stats, at, lines, has_edges, top, total)


@launch.kernel
def weigh(
    p: Problem,
    graph: EdgeList,
    stats: tl.tensor,
    grad_out: Rows,
    weighed: tl.tensor,
    row_mean: tl.tensor,
    num_edges: tl.int32,
    num_queries: tl.int32,
    num_keys: tl.int32,
    num_labels: tl.int32,
    LINES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    stream, first = blocks.own_block(num_queries, LINES, False)
    at = blocks.place(p, stream, num_queries, num_keys, num_labels)
    run = _run(blocks.own_vector(p.by_query, at, num_queries), first, num_queries, LINES)
    hash_keys = dropout_mask.stream_keys(p, at)
    weights, kept_weights, grad_weights = _planes(p, at, weighed, num_edges)
    mean = tl.full([LINES], 0, tl.float32)
    for start in range(run.start, run.stop, STEP):
        edge = start + tl.arange(0, STEP)
        present = edge < run.stop
        i, j, label = _ends(p, graph, at, edge, present)
        score, visible = _scores(p, at, i, j, label, present)
        top, total = cells.load_stats(stats, at, i, visible)
        weight = tl.where(visible & (total != 0), cells.exp_below(p, score, top) / total, 0.0)
        upstream = blocks.load_rows(grad_out, at.item, at.head, i, visible).to(tl.float32)
        kept = _kept(p, hash_keys, i, j)
        grad_weight = kept * tl.sum(upstream * _values(p, at, i, j, label, visible), 1)
        tl.store(weights + edge, weight, present)
        tl.store(kept_weights + edge, weight * kept, present)
        tl.store(grad_weights + edge, grad_weight, present)
        mean += tl.sum(_spread(run, edge, weight * grad_weight), 1)
    lines = first + tl.arange(0, LINES)
    tl.store(row_mean + at.stream * num_queries + lines, mean, lines < num_queries)


@launch.kernel
def add_to_queries(
    p: Problem,
    graph: EdgeList,
    weighed: tl.tensor,
    row_mean: tl.tensor,
    grad_query: Rows,
    num_edges: tl.int32,
    num_queries: tl.int32,
    num_keys: tl.int32,
    num_labels: tl.int32,
    LINES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    stream, first = blocks.own_block(num_queries, LINES, False)
    at = blocks.place(p, stream, num_queries, num_keys, num_labels)
    run = _run(blocks.own_vector(p.by_query, at, num_queries), first, num_queries, LINES)
    grad_q = tl.full([LINES, p.query.width], 0, tl.float32)
    for start in range(run.start, run.stop, STEP):
        edge = start + tl.arange(0, STEP)
        i, j, label = _ends(p, graph, at, edge, edge < run.stop)
        grad_score, _, counts = _coefficients(p, at, weighed, row_mean, num_edges, edge, i, edge < run.stop)
        direction = blocks.load_rows(p.key, at.item, at.kv_head, j, counts).to(tl.float32)
        if p.rel_gate is not None:
            direction *= blocks.table_rows(p.rel_gate, at, label[:, None])
        if p.rel_key is not None:
            direction += blocks.table_rows(p.rel_key, at, label[:, None])
        if p.pos_key is not None:
            direction += _by_distance(p, at, p.pos_key, i, j)
        grad_q = blocks.dot(p, _spread(run, edge, grad_score), direction, grad_q)
    lines, has_edges = first + tl.arange(0, LINES), run.line_start < run.line_stop
    blocks.add_to_rows(grad_query, at.item, at.head, lines, has_edges, grad_q * p.scale)


@launch.kernel
def add_to_keys(
    p: Problem,
    graph: EdgeList,
    weighed: tl.tensor,
    row_mean: tl.tensor,
    grad_out: Rows,
    grad_key: Rows,
    grad_value: Rows,
    num_edges: tl.int32,
    num_queries: tl.int32,
    num_keys: tl.int32,
    num_labels: tl.int32,
    LINES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    kv_stream, first = blocks.own_block(num_keys, LINES, False)
    own = blocks.place(p, kv_stream * p.group, num_queries, num_keys, num_labels)
    run = _run(blocks.own_vector(p.by_key, own, num_keys), first, num_keys, LINES)
    grad_k = tl.full([LINES, p.key.width], 0, tl.float32)
    grad_v = tl.full([LINES, p.value.width], 0, tl.float32)
    for start in range(run.start, run.stop, STEP):
        rank = start + tl.arange(0, STEP)
        present = rank < run.stop
        edge, i = tl.load(graph.by_col + rank, present, 0), tl.load(p.by_key.other + rank, present, 0)
        label = tl.load(graph.label + edge)
        for member in range(p.group):
            at = blocks.place(p, kv_stream * p.group + member, num_queries, num_keys, num_labels)
            grad_score, kept, counts = _coefficients(p, at, weighed, row_mean, num_edges, edge, i, present)
            folded = cells.fold(p, at, blocks.load_rows(p.query, at.item, at.head, i, counts), label[:, None])
            if p.pos_query is not None:
                folded += _by_distance(p, at, p.pos_query, i, tl.load(p.by_query.other + edge))
            upstream = blocks.load_rows(grad_out, at.item, at.head, i, counts)
            grad_k = blocks.dot(p, _spread(run, rank, grad_score), folded, grad_k)
            grad_v = blocks.dot(p, _spread(run, rank, kept), upstream, grad_v)
    lines, has_edges = first + tl.arange(0, LINES), run.line_start < run.line_stop
    blocks.add_to_rows(grad_key, own.item, own.kv_head, lines, has_edges, grad_k * p.scale)
    blocks.add_to_rows(grad_value, own.item, own.kv_head, lines, has_edges, grad_v)


@launch.kernel
def sum_tables(
    p: Problem,
    graph: EdgeList,
    weighed: tl.tensor,
    row_mean: tl.tensor,
    grad_out: Rows,
    partial_sums: Tables,
    num_used: tl.int32,
    num_parts: tl.int32,
    num_copies: tl.int32,
    num_edges: tl.int32,
    num_queries: tl.int32,
    num_keys: tl.int32,
    num_labels: tl.int32,
    LINES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Lines are the labels from 1 to num_used. Each of num_parts programs takes every num_parts-th step."""
    head_and_part, first = blocks.own_block(num_used, LINES, False)
    head, part = head_and_part // num_parts, head_and_part % num_parts
    run = _run(graph.label_start + 1, first, num_used, LINES)
    zeros = tl.full([LINES, p.query.width], 0, tl.float32)
    of_key, of_query, of_gate = zeros, zeros, zeros
    of_value = tl.full([LINES, p.value.width], 0, tl.float32)
    of_bias = tl.full([LINES], 0, tl.float32)
    steps = (run.stop - run.start + STEP - 1) // STEP
    for turn in range(part, steps * num_copies, num_parts):
        rank = run.start + turn % steps * STEP + tl.arange(0, STEP)
        present = rank < run.stop
        edge = tl.load(graph.by_label + rank, present, 0)
        row, j = tl.load(graph.row + edge), tl.load(p.by_query.other + edge)
        item, i = turn // steps + row // num_queries, row % num_queries  # One of the item's terms is 0.
        at = blocks.place(p, item * p.heads + head, num_queries, num_keys, num_labels)
        grad_score, kept, counts = _coefficients(p, at, weighed, row_mean, num_edges, edge, i, present)
        spread = _spread(run, rank, grad_score)
        q = blocks.load_rows(p.query, at.item, at.head, i, counts)
        k = blocks.load_rows(p.key, at.item, at.kv_head, j, counts)
        if partial_sums.key is not None:
            of_key = blocks.dot(p, spread, q, of_key)
        if partial_sums.query is not None:
            of_query = blocks.dot(p, spread, k, of_query)
        if partial_sums.gate is not None:
            of_gate = blocks.dot(p, spread, q.to(tl.float32) * k.to(tl.float32), of_gate)
        if partial_sums.bias is not None:
            of_bias += tl.sum(spread, 1)
        if partial_sums.value is not None:
            upstream = blocks.load_rows(grad_out, at.item, at.head, i, counts)
            of_value = blocks.dot(p, _spread(run, rank, kept), upstream, of_value)

    lines = first + tl.arange(0, LINES)[:, None]
    slots, used = head_and_part.to(tl.int64) * num_used + lines, lines < num_used
    if partial_sums.key is not None:
        table_sums.store(partial_sums.key, p.rel_key, slots, used, of_key * p.scale)
    if partial_sums.query is not None:
        table_sums.store(partial_sums.query, p.rel_query, slots, used, of_query * p.scale)
    if partial_sums.gate is not None:
        table_sums.store(partial_sums.gate, p.rel_gate, slots, used, of_gate * p.scale)
    if partial_sums.bias is not None:
        table_sums.store(partial_sums.bias, p.rel_bias, slots, used, of_bias[:, None])
    if partial_sums.value is not None:
        table_sums.store(partial_sums.value, p.rel_value, slots, used, of_value)


@triton.jit
def _run(starts: tl.tensor, first: tl.tensor, length: tl.tensor, LINES: tl.constexpr) -> Run:
    lines = first + tl.arange(0, LINES)
    return Run(
        tl.load(starts + first),
        tl.load(starts + tl.minimum(first + LINES, length)),
        tl.load(starts + tl.minimum(lines, length)),
        tl.load(starts + tl.minimum(lines + 1, length)),
    )


@triton.jit
def _owns(run: Run, rank: tl.tensor) -> tl.tensor:
    return (rank[None, :] >= run.line_start[:, None]) & (rank[None, :] < run.line_stop[:, None])


@triton.jit
def _spread(run: Run, rank: tl.tensor, coefficient: tl.tensor) -> tl.tensor:
    return tl.where(_owns(run, rank), coefficient[None, :], 0.0)


@triton.jit
def _ends(p: Problem, graph: EdgeList, at: Place, edge: tl.tensor, present: tl.tensor) -> tuple:
    """i, j and label, of edges of one item."""
    rows_before = (at.item * p.by_query.item_step * at.num_queries).to(tl.int32)
    i = tl.load(graph.row + edge, present, rows_before) - rows_before
    return i, tl.load(p.by_query.other + edge, present, 0), tl.load(graph.label + edge, present, 0)


@triton.jit
def _scores(p: Problem, at: Place, i: tl.tensor, j: tl.tensor, label: tl.tensor, visible: tl.tensor) -> tuple:
    """The edges' scores, and which of them are still visible after causality and the mask."""
    if p.is_causal:
        visible &= j <= i
    if p.mask is not None:
        mask = blocks.load_pairs(p.mask, at, i, j, visible)
        visible &= cells.shows(mask)
    q = blocks.load_rows(p.query, at.item, at.head, i, visible).to(tl.float32)
    k = blocks.load_rows(p.key, at.item, at.kv_head, j, visible).to(tl.float32)
    terms = cells.fold(p, at, q, label[:, None]) * k
    if p.rel_key is not None:
        terms += q * (blocks.table_rows(p.rel_key, at, label[:, None]) - blocks.table_rows(p.rel_key, at, 0))
    if p.pos_key is not None:
        terms += q * _by_distance(p, at, p.pos_key, i, j)
    if p.pos_query is not None:
        terms += k * _by_distance(p, at, p.pos_query, i, j)
    score = tl.sum(terms, 1) * p.scale
    if p.pos_bias is not None:
        score += band.bias_at(p, at, band.row_of_pairs(p, i, j))
    if p.rel_bias is not None:
        score += cells.bias_of(p.rel_bias, at, label)
    if p.mask is not None:
        score += cells.addend(mask)
    return score, visible


@triton.jit
def _values(
    p: Problem, at: Place, i: tl.tensor, j: tl.tensor, label: tl.tensor, visible: tl.tensor
) -> tl.tensor:
    v = blocks.load_rows(p.value, at.item, at.kv_head, j, visible).to(tl.float32)
    if p.rel_value is not None:
        v += blocks.table_rows(p.rel_value, at, label[:, None])
    if p.pos_value is not None:
        v += _by_distance(p, at, p.pos_value, i, j)
    return v


@triton.jit
def _by_distance(p: Problem, at: Place, table: Rows, i: tl.tensor, j: tl.tensor) -> tl.tensor:
    return band.rows_at(at, table, band.row_of_pairs(p, i, j)).to(tl.float32)


@triton.jit
def _kept(p: Problem, hash_keys: tl.tuple, i: tl.tensor, j: tl.tensor) -> tl.tensor:
    kept = 1.0
    if p.dropout is not None:
        kept = tl.where(dropout_mask.keeps(p, hash_keys, i, j), p.dropout.keep_scale, 0.0)
    return kept


@triton.jit
def _planes(p: Problem, at: Place, weighed: tl.tensor, num_edges: tl.tensor) -> tuple:
    """weight, weight * kept and grad_weight in [copies, H, 3, E]. A shared graph has a copy per item."""
    copy = at.item * (1 - p.by_query.item_step)
    weights = weighed + (copy * p.heads + at.head) * 3 * num_edges
    return weights, weights + num_edges, weights + num_edges + num_edges


@triton.jit
def _coefficients(
    p: Problem,
    at: Place,
    weighed: tl.tensor,
    row_mean: tl.tensor,
    num_edges: tl.tensor,
    edge: tl.tensor,
    i: tl.tensor,
    present: tl.tensor,
) -> tuple:
    """The score's gradient, the weight after dropout, and whether the edge counts: others may lead to NaN."""
    weights, kept_weights, grad_weights = _planes(p, at, weighed, num_edges)
    weight = tl.load(weights + edge, present, 0.0)
    mean = tl.load(row_mean + at.stream * at.num_queries + i, present, 0.0)
    grad_score = weight * (tl.load(grad_weights + edge, present, 0.0) - mean)
    return grad_score, tl.load(kept_weights + edge, present, 0.0), weight != 0

"""Relative positions on the host: the tables by distance, and what else the functions of band.py need."""

from dataclasses import replace

import torch
import triton
import triton.language as tl
from torch import Tensor

from g2g_kernels.call import Call, PositionTables
from g2g_kernels.triton_backend import band, blocks, cells, launch, problem, sweep, tiles
from g2g_kernels.triton_backend.blocks import Place
from g2g_kernels.triton_backend.problem import Problem, Rows


def by_distance(call: Call) -> Call:
    """The call with a row of each position table for each distance, so that no kernel looks a label up.

    The rows reach as far as any window of band.py, and `position_labels` says where each came from. They are
    in the inputs' dtype, but for the bias.
    """
    labels = call.position_labels
    if labels is None:
        return call
    lines = 1 if call.edges_only else tiles.choose("queries", call).LINES
    given = len(labels) // 2
    used = min(given, max(call.query.shape[2], call.key.shape[2]) - 1)
    padding = triton.cdiv(used - 1, lines) * lines + 2 * lines - used
    labels = labels[given - used : given + used + 1]
    labels = torch.cat([labels[:1].expand(padding), labels, labels[-1:].expand(padding)])
    *vectors, bias = (None if x is None else x.index_select(1, labels) for x in call.positions)
    key, query, value = (None if x is None else x.to(call.query.dtype) for x in vectors)
    return replace(call, position_labels=labels, positions=PositionTables(key, query, value, bias))


def for_tiles(call: Call, stats: Tensor | None = None, grad_out: Tensor | None = None) -> Problem:
    """`problem.for_tiles`, with the terms of the tiles beside the band. Backward gives both tensors."""
    p = problem.for_tiles(call)
    tables = (call.positions.key, call.positions.query, None if grad_out is None else call.positions.value)
    if all(table is None for table in tables):
        return p
    tile = tiles.choose("queries", call)
    batch, heads, num_queries, _ = call.query.shape
    count = tiles.blocks(max(num_queries, call.key.shape[2]), tile)
    shape = (batch * heads, 2, count * tile.LINES)
    ends = [None if table is None else table.new_empty(shape, dtype=torch.float32) for table in tables]
    p = p._replace(query_ends=ends[0], key_ends=ends[1], upstream_ends=ends[2], padded_length=shape[2])
    upstream = None if grad_out is None else problem.rows(grad_out)
    launch.start(project_ends, call, tile, batch * heads * count, p, stats, upstream)
    return p


@launch.kernel
def project_ends(
    p: Problem,
    stats: tl.tensor,
    grad_out: Rows,
    num_queries: tl.int32,
    num_keys: tl.int32,
    num_labels: tl.int32,
    LINES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Multiplies queries, keys and grad_out with the first and the last row of their position tables."""
    stream, first = blocks.own_block(p.padded_length, LINES, False)
    at = blocks.place(p, stream, num_queries, num_keys, num_labels)
    lines = first + tl.arange(0, LINES)
    counts = lines < num_queries
    if stats is not None:  # A row that sees nothing is padding, and may hold NaN.
        _, total = cells.load_stats(stats, at, lines, counts)
        counts = total != 0
    if p.query_ends is not None:
        q = blocks.load_rows(p.query, at.item, at.head, lines, counts)
        _project(p, at, q, p.pos_key, p.query_ends, lines)
    if p.key_ends is not None:
        k = blocks.load_rows(p.key, at.item, at.kv_head, lines, sweep.live_keys(p, at, lines))
        _project(p, at, k, p.pos_query, p.key_ends, lines)
    if p.upstream_ends is not None:
        upstream = blocks.load_rows(grad_out, at.item, at.head, lines, counts)
        _project(p, at, upstream, p.pos_value, p.upstream_ends, lines)


@triton.jit
def _project(p: Problem, at: Place, x: tl.tensor, table: Rows, ends: tl.tensor, lines: tl.tensor) -> None:
    for end in tl.static_range(2):
        row = band.end_row(p, at, table, 2 * end, False)
        tl.store(band.own_ends(p, at, ends, end) + lines, tl.sum(x.to(tl.float32) * row, 1))

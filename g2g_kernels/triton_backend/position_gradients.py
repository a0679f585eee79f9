"""The gradients of the position tables, summed by distance and then by label.

All tiles of one diagonal have the same distances. So a third sweep, down the band's diagonals, keeps a
window's sums in registers and needs no atomics. Beside the band the first two sweeps have summed the cells.
"""

# Which members of a Problem are None is settled when a kernel is compiled, by its caller.
# mypy: disable-error-code="union-attr"

from dataclasses import replace
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from g2g_kernels.call import Call, PositionTables, Tables
from g2g_kernels.edge_half import EdgeHalf
from g2g_kernels.triton_backend import band, blocks, launch, problem, row_terms, sweep, tiles
from g2g_kernels.triton_backend.band import Corner
from g2g_kernels.triton_backend.blocks import Place
from g2g_kernels.triton_backend.problem import Problem, Rows
from g2g_kernels.triton_backend.row_terms import RowTerms


class Sums(NamedTuple):
    """float32 [parts, H, rows, width] for each table that is given. Ends in a constant, as `Problem` does."""

    key: Rows | None
    query: Rows | None
    value: Rows | None
    bias: Rows | None
    is_wanted: tl.constexpr


def allocate_ends(call: Call) -> tuple[Tensor | None, Sums | None]:
    """For the tables' first and last row: a part for each block of lines of each item."""
    if call.position_labels is None:
        return None, None
    count = tiles.blocks(max(call.query.shape[2], call.key.shape[2]), tiles.choose("queries", call))
    return _allocate(call, len(call.query) * count, 2)


def add_of_tiles(
    call: Call, p: Problem, terms: RowTerms, grad_out: Tensor, ends: Tensor, grads: PositionTables
) -> None:
    assert call.position_labels is not None and p.middle is not None
    batch, heads, num_queries, _ = call.query.shape
    tile = tiles.choose("diagonals", call)
    diagonals = (2 * p.middle - 3 * tile.LINES) // tile.STEP
    parts = tiles.parts(heads * diagonals, batch * tiles.blocks(num_queries, tile))
    overlapping = 2 * tile.LINES // tile.STEP
    partial, sums = _allocate(call, parts * overlapping, len(call.position_labels))
    arguments = (p, terms, problem.rows(grad_out), sums, batch, diagonals, parts)
    launch.start(sum_diagonals, call, tile, heads * parts * diagonals, *arguments)
    by_distance = partial.sum(0)
    by_distance[:, :: 2 * p.middle].add_(ends.sum(0))
    _add_by_label(call, _split(call, by_distance), grads)


def add_of_edges(
    call: Call, half: EdgeHalf, weighed: Tensor, grad_out: Tensor, row_mean: Tensor, grads: PositionTables
) -> None:
    """These are the gradients of a graph's tables, for the graph whose labels are 1 + the distance's row."""
    assert call.position_labels is not None and call.graph is not None
    graph, rows = call.graph, len(call.position_labels)
    assert graph.row is not None and graph.col is not None
    distance = (graph.col - graph.row % graph.shape[1]).clamp_(-(rows // 2), rows // 2)
    distance, order = distance.sort(stable=True)
    every = torch.arange(-(rows // 2) - 1, rows // 2 + 2, dtype=distance.dtype, device=distance.device)
    starts = torch.searchsorted(distance, every, out_int32=True)
    graph = replace(graph, max_label=rows, by_label=order.int(), label_start=starts)
    sums = Tables._make(
        None if x is None else x.new_zeros((len(x), 1 + rows, x.shape[2])) for x in (*grads, None)
    )
    half.add_table_gradients(replace(call, graph=graph, tables=sums), weighed, grad_out, row_mean, sums)
    _add_by_label(call, [None if x is None else x[:, 1:] for x in sums[:4]], grads)


def _allocate(call: Call, parts: int, rows: int) -> tuple[Tensor, Sums]:
    """Zeros for all tables side by side, so that one operation adds up the parts of all."""
    width = sum(table.shape[2] for table in call.positions if table is not None)
    whole = call.query.new_zeros((parts, call.query.shape[1], rows, width), dtype=torch.float32)
    views = (None if x is None else problem.rows(x) for x in _split(call, whole))
    return whole, Sums._make([*views, tl.constexpr(True)])


def _split(call: Call, whole: Tensor) -> list[Tensor | None]:
    views = whole.split([0 if table is None else table.shape[2] for table in call.positions], -1)
    return [view if view.shape[-1] else None for view in views]


def _add_by_label(call: Call, by_distance: list[Tensor | None], grads: PositionTables) -> None:
    assert call.position_labels is not None
    for grad, sums in zip(grads, by_distance, strict=True):
        if grad is not None and sums is not None:
            grad.index_add_(1, call.position_labels, sums.sum_to_size(len(grad), *sums.shape[1:]))


@triton.jit
def store_end(at: Place, sums: Rows, first: tl.tensor, end: tl.constexpr, block: tl.tensor) -> None:
    """Stores the sum of the block's rows as the share of the lines from `first` on."""
    LINES: tl.constexpr = block.shape[0]
    part = at.item * ((tl.maximum(at.num_queries, at.num_keys) + LINES - 1) // LINES) + first // LINES
    row, present = tl.full([1], end, tl.int32), tl.full([1], 1, tl.int1)
    blocks.store_rows(sums, part, at.head, row, present, tl.sum(block, 0)[None, :])


@launch.kernel
def sum_diagonals(
    p: Problem,
    terms: RowTerms,
    grad_out: Rows,
    sums: Sums,
    num_items: tl.int32,
    num_diagonals: tl.int32,
    num_parts: tl.int32,
    num_queries: tl.int32,
    num_keys: tl.int32,
    num_labels: tl.int32,
    LINES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """A program takes every num_parts-th tile of one head's diagonal, in all items."""
    WINDOW: tl.constexpr = 2 * LINES
    diagonal, head_and_part = tl.program_id(0) % num_diagonals, tl.program_id(0) // num_diagonals
    head, part = head_and_part // num_parts, head_and_part % num_parts
    offset = diagonal * STEP - band.reach(p, LINES)
    of_key = tl.full([WINDOW, p.query.width], 0, tl.float32)
    of_query = tl.full([WINDOW, p.key.width], 0, tl.float32)
    of_value = tl.full([WINDOW, p.value.width], 0, tl.float32)
    of_cells = tl.full([LINES, STEP], 0, tl.float32)
    count = (num_queries + LINES - 1) // LINES
    for turn in range(part, num_items * count, num_parts):
        at = blocks.place(p, turn // count * p.heads + head, num_queries, num_keys, num_labels)
        first = turn % count * LINES
        corner = Corner(first, first + offset)
        if sweep.visits(p, at, first, corner.start, LINES, STEP):
            tile = row_terms.recompute(p, at, terms, grad_out, corner, LINES, STEP)
            grad_score = blocks.rounded(tile.grad_score, tile.q.dtype)
            if sums.key is not None:
                of_key = blocks.dot(p, tl.trans(band.lines_by_distance(grad_score, corner)), tile.q, of_key)
            if sums.query is not None:
                of_query = blocks.dot(p, band.distances_by_step(grad_score, corner), tile.k, of_query)
            if sums.value is not None:
                kept = band.lines_by_distance(blocks.rounded(tile.kept, tile.q.dtype), corner)
                of_value = blocks.dot(p, tl.trans(kept), tile.upstream, of_value)
            if sums.bias is not None:
                of_cells += tile.grad_score

    # Windows that overlap go to different parts.
    own, head = (part * (WINDOW // STEP) + diagonal % (WINDOW // STEP)).to(tl.int64), head.to(tl.int64)
    rows, present = p.middle + offset - LINES + tl.arange(0, WINDOW), tl.full([WINDOW], 1, tl.int1)
    if sums.key is not None:
        blocks.store_rows(sums.key, own, head, rows, present, of_key * p.scale)
    if sums.query is not None:
        blocks.store_rows(sums.query, own, head, rows, present, of_query * p.scale)
    if sums.value is not None:
        if p.dropout is not None:
            of_value *= p.dropout.keep_scale
        blocks.store_rows(sums.value, own, head, rows, present, of_value)
    if sums.bias is not None:
        of_bias = tl.sum(band.distances_by_step(of_cells, Corner(0, 0)), 1)
        blocks.store_rows(sums.bias, own, head, rows, present, of_bias[:, None])

"""Relative positions inside a tile: device functions on the tables by distance of positions.py.

A block of lines meets three zones along its sweep. BEFORE and AFTER it, every pair is at least R apart and
has one end of the tables, so a term is one number a query or a key, from `positions.project_ends`.
In the BAND a tile spans fewer than 2 * LINES distances, its *window*. Queries or keys are multiplied with
those rows of a table on tensor cores, and each cell picks its own distance from the product. Sums by distance
go the other way.

Cell (r, c) of a tile [LINES, STEP] has row c - r + LINES of the window. A sweep of keys has its window
reversed, which makes that hold for its transposed tiles too.
"""

# Which members of a Problem are None is settled when a kernel is compiled, by its caller.
# mypy: disable-error-code="union-attr,operator"

from typing import NamedTuple

import triton
import triton.language as tl

from g2g_kernels.triton_backend import blocks, cells
from g2g_kernels.triton_backend.blocks import Place
from g2g_kernels.triton_backend.problem import Problem, Rows
from g2g_kernels.triton_backend.sweep import Sweep

BEFORE, BAND, AFTER = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)
_INTERLEAVED = tl.constexpr(8)  # the rows of a matrix instruction's fragment


class Span(NamedTuple):
    """The tiles at origin + range(start, stop, STEP)."""

    origin: tl.tensor
    start: tl.tensor
    stop: tl.tensor


class Corner(NamedTuple):
    """Where a tile lies."""

    first: tl.tensor  # line
    start: tl.tensor  # position along the sweep


@triton.jit
def reach(p: Problem, LINES: tl.constexpr) -> tl.tensor:
    """How far the band extends on each side of a block of lines: a multiple of LINES."""
    return p.middle - 2 * LINES


@triton.jit
def span(p: Problem, sweep: Sweep, first: tl.tensor, LINES: tl.constexpr, ZONE: tl.constexpr) -> Span:
    """The zone's part of a sweep. Without positions there is one zone."""
    origin, start, stop = 0, sweep.start, sweep.stop
    if p.middle is not None:
        low, high = first - reach(p, LINES), first + LINES + reach(p, LINES)
        if ZONE != AFTER:
            stop = tl.minimum(stop, low if ZONE == BEFORE else high)
        if ZONE != BEFORE:
            start = tl.maximum(start, high if ZONE == AFTER else low)
        # If a loop starts at what an earlier loop found, Triton may lose its loads' alignment.
        origin, start, stop = start, 0, stop - start
    return Span(origin, start, stop)


@triton.constexpr_function
def stages(zone: int, has_windows: bool) -> int | None:
    """Windows loaded ahead would take the shared memory of a second program. None is the tile's own."""
    return 1 if zone == BAND.value and has_windows else None


@triton.jit
def scores(
    p: Problem,
    at: Place,
    product: tl.tensor,
    q: tl.tensor,
    k: tl.tensor,
    i: tl.tensor,
    j: tl.tensor,
    labels: tl.tensor,
    corner: Corner,
    ZONE: tl.constexpr,
    OF_KEYS: tl.constexpr,
) -> tl.tensor:
    """`cells.scores` with the positions' terms. `q` is not folded."""
    LINES: tl.constexpr = product.shape[0]
    if p.pos_key is not None:
        product = _add_term(p, at, product, q, p.pos_key, p.query_ends, corner, ZONE, OF_KEYS, not OF_KEYS)
    if p.pos_query is not None:
        product = _add_term(p, at, product, k, p.pos_query, p.key_ends, corner, ZONE, OF_KEYS, OF_KEYS)
    score = cells.scores(p, at, product, i, j, labels)
    if p.pos_bias is not None:
        if ZONE == BAND:
            biases = bias_at(p, at, _window_rows(p, corner, LINES, OF_KEYS))
            score += _pick(biases, _window_cells(LINES, product.shape[1]))
        else:
            score += bias_at(p, at, 2 * p.middle * end_of(ZONE, OF_KEYS))
    return score


@triton.jit
def grad_weights(
    p: Problem,
    at: Place,
    product: tl.tensor,
    upstream: tl.tensor,
    corner: Corner,
    ZONE: tl.constexpr,
    OF_KEYS: tl.constexpr,
) -> tl.tensor:
    """Adds the positions' value term to grad_out . v."""
    if p.pos_value is not None:
        product = _add_term(
            p, at, product, upstream, p.pos_value, p.upstream_ends, corner, ZONE, OF_KEYS, not OF_KEYS
        )
    return product


@triton.jit
def add_rows(
    p: Problem,
    at: Place,
    sums: tl.tensor,
    tile: tl.tensor,
    table: Rows,
    corner: Corner,
    OF_KEYS: tl.constexpr,
) -> tl.tensor:
    """In the band: adds to each line its cells' rows of the table, weighted by the tile."""
    window = _window(p, at, table, corner, tile.shape[0], OF_KEYS)
    spread = lines_by_distance(blocks.rounded(tile, window.dtype), corner)
    return blocks.finished(blocks.dot(p, spread, window, sums))


@triton.jit
def lines_by_distance(tile: tl.tensor, corner: Corner) -> tl.tensor:
    """[LINES, 2 * LINES]: each line's cells under their rows of the window, and zeros."""
    LINES: tl.constexpr = tile.shape[0]
    r = tl.arange(0, LINES)[:, None]
    c = _afresh(tl.arange(0, 2 * LINES), corner)[None, :] + r - LINES
    return _pick_or_zero(tile, r, c, c.to(tl.uint32) < tile.shape[1])


@triton.jit
def distances_by_step(tile: tl.tensor, corner: Corner) -> tl.tensor:
    """[2 * LINES, STEP]: the same for each column."""
    LINES: tl.constexpr = tile.shape[0]
    c = _afresh(tl.arange(0, tile.shape[1]), corner)[None, :]
    r = c + LINES - tl.arange(0, 2 * LINES)[:, None]
    return _pick_or_zero(tile, r, c, r.to(tl.uint32) < LINES)


@triton.jit
def end_row(p: Problem, at: Place, table: Rows, ZONE: tl.constexpr, OF_KEYS: tl.constexpr) -> tl.tensor:
    """float32 [1, table.width]: what all pairs of a zone beside the band have."""
    return rows_at(at, table, tl.full([1], 2, tl.int32) * end_of(ZONE, OF_KEYS) * p.middle).to(tl.float32)


@triton.jit
def row_of_pairs(p: Problem, i: tl.tensor, j: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(j - i, -p.middle), p.middle) + p.middle


@triton.jit
def rows_at(at: Place, table: Rows, rows: tl.tensor) -> tl.tensor:
    return blocks.load_rows(table, at.item, at.head, rows, tl.full(rows.shape, 1, tl.int1))


@triton.jit
def bias_at(p: Problem, at: Place, rows: tl.tensor) -> tl.tensor:
    return tl.load(p.pos_bias.pointer + at.head * p.pos_bias.head_stride + rows)


@triton.jit
def own_ends(p: Problem, at: Place, ends: tl.tensor, end: tl.constexpr) -> tl.tensor:
    return ends + (2 * at.stream + end) * p.padded_length


@triton.constexpr_function
def end_of(zone: int, of_keys: bool) -> int:
    """0 for the tables' first row, where the key comes before the query, and 1 for their last."""
    return 1 - zone // 2 if of_keys else zone // 2


@triton.jit
def _add_term(
    p: Problem,
    at: Place,
    tile: tl.tensor,
    x: tl.tensor,
    table: Rows,
    ends: tl.tensor,
    corner: Corner,
    ZONE: tl.constexpr,
    OF_KEYS: tl.constexpr,
    X_IS_LINES: tl.constexpr,
) -> tl.tensor:
    """Adds x . table[distance] to each cell. `x` has a row for each of the tile's lines, or columns."""
    LINES: tl.constexpr = tile.shape[0]
    STEP: tl.constexpr = tile.shape[1]
    r, c = tl.arange(0, LINES), tl.arange(0, STEP)
    if ZONE == BAND:
        window, own = _window(p, at, table, corner, LINES, OF_KEYS), _window_cells(LINES, STEP)
        if X_IS_LINES:
            tile += _pick_along(blocks.dot(p, x, tl.trans(window)), r[:, None], own)
        else:  # The window is the left operand, since Hopper's has at least 64 rows.
            tile += _pick_along(tl.trans(blocks.dot(p, window, tl.trans(x))), c[None, :], own)
    elif X_IS_LINES:
        tile += tl.load(own_ends(p, at, ends, end_of(ZONE, OF_KEYS)) + corner.first + r)[:, None]
    else:
        start = tl.multiple_of(corner.start, STEP)
        tile += tl.load(own_ends(p, at, ends, end_of(ZONE, OF_KEYS)) + start + c)[None, :]
    return tile


@triton.jit
def _window(
    p: Problem, at: Place, table: Rows, corner: Corner, LINES: tl.constexpr, OF_KEYS: tl.constexpr
) -> tl.tensor:
    return rows_at(at, table, _window_rows(p, corner, LINES, OF_KEYS))


@triton.jit
def _window_rows(p: Problem, corner: Corner, LINES: tl.constexpr, OF_KEYS: tl.constexpr) -> tl.tensor:
    """A tile beside the band gets the tables' padding, so any tile may be taken for one of the band."""
    offset = tl.minimum(tl.maximum(corner.start - corner.first, -p.middle + LINES), p.middle - LINES)
    ahead = offset - LINES + tl.arange(0, 2 * LINES)
    return p.middle - ahead if OF_KEYS else p.middle + ahead


@triton.jit
def _window_cells(LINES: tl.constexpr, STEP: tl.constexpr) -> tl.tensor:
    return tl.arange(0, STEP)[None, :] - tl.arange(0, LINES)[:, None] + LINES


@triton.jit
def _afresh(index: tl.tensor, corner: Corner) -> tl.tensor:
    """The shift gives 0. The compiler cannot tell, and so keeps no address per cell through a loop."""
    return index + (corner.start >> 31)


@triton.jit
def _pick_or_zero(tile: tl.tensor, r: tl.tensor, c: tl.tensor, is_inside: tl.tensor) -> tl.tensor:
    picked = _pick(tl.reshape(tile, [tile.numel]), tl.where(is_inside, r * tile.shape[1] + c, 0))
    return tl.where(is_inside, picked, tl.zeros_like(picked))


@triton.jit
def _pick_along(block: tl.tensor, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    """block[row, column]. Eight rows lie interleaved in shared memory, or they would meet in its banks."""
    HEIGHT: tl.constexpr = block.shape[0]
    WIDTH: tl.constexpr = block.shape[1]
    interleaved = tl.permute(tl.reshape(block, [HEIGHT // _INTERLEAVED, _INTERLEAVED, WIDTH]), [0, 2, 1])
    row_start = row // _INTERLEAVED * (_INTERLEAVED * WIDTH) + row % _INTERLEAVED
    return _pick(tl.reshape(interleaved, [HEIGHT * WIDTH]), row_start + column * _INTERLEAVED)


@triton.jit
def _pick(vector: tl.tensor, index: tl.tensor) -> tl.tensor:
    """A flat gather takes one store and one load a cell. Along an axis Triton would add many shuffles."""
    return tl.reshape(tl.gather(vector, tl.reshape(index, [index.numel]), 0), index.shape)

"""Which tiles a block of lines visits, and which of their cells it sees.

Lines are queries sweeping over keys or, with OF_KEYS, keys sweeping over queries. Tiles are [LINES, STEP].

There is one pipelined loop. Ranges, padding and holes sit behind branches that the whole block takes
together. A tile inside every line's range, with no padding and no edge, pays three scalar comparisons.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from g2g_kernels import layout
from g2g_kernels.triton_backend.blocks import Place, own_vector
from g2g_kernels.triton_backend.problem import Adjacency, Problem

_IN_WORD = tl.constexpr(layout.HOLE_BITS - 1)
_NEVER = tl.constexpr(layout.MAX_INDEX)
_SCAN = tl.constexpr(512)  # keys per step of the search for padding


class Sweep(NamedTuple):
    start: tl.tensor  # a multiple of STEP
    stop: tl.tensor
    common_start: tl.tensor  # Positions from here to common_stop are in every line's range, and are live.
    common_stop: tl.tensor


class Holes(NamedTuple):
    """Each line's next edge along the sweep."""

    edge: tl.tensor
    end: tl.tensor
    position: tl.tensor
    soonest: tl.tensor  # the least position


@triton.jit
def begin(
    p: Problem,
    at: Place,
    first_line: tl.tensor,
    LINES: tl.constexpr,
    STEP: tl.constexpr,
    OF_KEYS: tl.constexpr,
) -> tuple:
    """The block's `Sweep`, and its `Holes` at the start of it."""
    lines = first_line + tl.arange(0, LINES)
    start, common_stop = _ranges(p, at, first_line, OF_KEYS)
    common_start, stop = _ranges(p, at, first_line + LINES - 1, OF_KEYS)
    if p.live is not None:
        if OF_KEYS:
            count = tl.sum(live_keys(p, at, lines).to(tl.int32))
            stop, is_unbroken = tl.where(count > 0, stop, 0), count == LINES
        else:
            start, stop, is_unbroken = _without_padding(p, at, start, stop)
        if p.mask is None:  # Otherwise the mask hides the padding.
            common_start = tl.maximum(common_start, start)
            common_stop = tl.where(is_unbroken, tl.minimum(common_stop, stop), 0)
    start = start // STEP * STEP
    if p.by_query is None:
        holes = Holes(start, start, start, start)  # never read
    elif OF_KEYS:
        holes = _first_holes(p.by_key, at, lines, at.num_keys, start)
    else:
        holes = _first_holes(p.by_query, at, lines, at.num_queries, start)
    return Sweep(start, stop, common_start, common_stop), holes


@triton.jit
def hide(
    p: Problem,
    at: Place,
    sweep: Sweep,
    holes: Holes,
    score: tl.tensor,
    lines: tl.tensor,
    start: tl.tensor,
    OF_KEYS: tl.constexpr,
) -> tuple:
    """Sets to -inf the cells out of range, of padding or under an edge. Returns the next `Holes` too."""
    STEP: tl.constexpr = score.shape[1]
    whole = score
    if (start < sweep.common_start) | (start + STEP > sweep.common_stop):
        first, last = _ranges(p, at, lines, OF_KEYS)
        others = start + tl.arange(0, STEP)[None, :]
        visible = (others >= first[:, None]) & (others < last[:, None])
        if p.live is not None and p.mask is None:
            visible &= live_keys(p, at, lines[:, None] if OF_KEYS else others)
        score = tl.where(visible, score, -float("inf"))
    if p.by_query is not None and holes.soonest < start + STEP:
        score, holes = _punch(p.by_key if OF_KEYS else p.by_query, holes, score, start)
    # Triton keeps a row in one warp only if it sees one tl.dot feed the next, and it does not look through
    # branches. This selection shows it the link, and LLVM then removes it.
    return tl.where(tl.program_id(0) >= 0, score, whole), holes


@triton.jit
def visits(
    p: Problem, at: Place, first_query: tl.tensor, start: tl.tensor, LINES: tl.constexpr, STEP: tl.constexpr
) -> tl.tensor:
    """Whether a tile outside any sweep meets the range of one of its queries."""
    lowest, _ = _ranges(p, at, first_query, False)
    _, stop = _ranges(p, at, first_query + LINES - 1, False)
    return (start + STEP > lowest) & (start < stop)


@triton.jit
def hide_alone(p: Problem, at: Place, score: tl.tensor, i: tl.tensor, start: tl.tensor) -> tl.tensor:
    """`hide` for such a tile."""
    if p.by_query is None:
        holes = Holes(start, start, start, start)  # never read
    else:
        holes = _first_holes(p.by_query, at, i, at.num_queries, start)
    score, _ = hide(p, at, Sweep(start, start, start, start), holes, score, i, start, False)
    return score


@triton.jit
def live_keys(p: Problem, at: Place, j: tl.tensor) -> tl.tensor:
    """The other keys may hold NaN, and are never loaded."""
    live = j < at.num_keys
    if p.live is not None:
        live = tl.load(own_vector(p.live, at, at.num_keys) + j, live, 0) != 0
    return live


@triton.jit
def near_range(p: Problem, at: Place, lines: tl.tensor) -> tuple:
    """As `Call.near_ranges`. Lines past the end get the last one's."""
    lines = tl.minimum(lines, at.num_queries - 1)
    if p.segments is not None:
        bounds = own_vector(p.segments, at, 2 * at.num_queries) + 2 * lines
        first, last = tl.load(bounds), tl.load(bounds + 1)
    else:
        first, last = 0, at.num_queries
    if p.window is not None:
        first, last = tl.maximum(first, lines - p.window), tl.minimum(last, lines + p.window + 1)
    return first, last


@triton.jit
def _ranges(p: Problem, at: Place, lines: tl.tensor, OF_KEYS: tl.constexpr) -> tuple:
    """Each line sees nothing outside [first, last). Neither bound falls from one line to the next."""
    if p.labels is None and (p.segments is not None or p.window is not None):  # A matrix has edges anywhere.
        first, last = near_range(p, at, lines)
    else:
        first = tl.full(lines.shape, 0, tl.int32)
        last = first + (at.num_queries if OF_KEYS else at.num_keys)
    if p.is_causal:
        if OF_KEYS:
            first = tl.maximum(first, lines)
        else:
            last = tl.minimum(last, lines + 1)
    return first, last


@triton.jit
def _without_padding(p: Problem, at: Place, start: tl.tensor, stop: tl.tensor) -> tuple:
    """Narrows a range of keys to its first and last live one, and says whether all between are live."""
    counts = tl.full([_SCAN], 0, tl.int32)
    firsts, lasts = tl.full([_SCAN], _NEVER, tl.int32), tl.full([_SCAN], 0, tl.int32)
    for scanned in range(start, stop, _SCAN):
        j = scanned + tl.arange(0, _SCAN)
        live = live_keys(p, at, j) & (j < stop)
        firsts, lasts = tl.where(live, tl.minimum(firsts, j), firsts), tl.where(live, j + 1, lasts)
        counts += live.to(tl.int32)
    last = tl.max(lasts)
    first = tl.minimum(tl.min(firsts), last)
    return first, last, tl.sum(counts) == last - first


@triton.jit
def _first_holes(edges: Adjacency, at: Place, lines: tl.tensor, length: tl.tensor, start: tl.tensor) -> Holes:
    """Bisects each line's edges for the first at or after `start`, so that far edges cost next to nothing."""
    bounds = own_vector(edges, at, length) + lines
    low, end = tl.load(bounds, lines < length, 0), tl.load(bounds + 1, lines < length, 0)
    if start > 0:
        high = end
        while tl.max(high - low) > 0:
            middle = low + (high - low) // 2
            is_before = tl.load(edges.other + middle, low < high, _NEVER) < start
            low, high = tl.where(is_before, middle + 1, low), tl.where(is_before, high, middle)
    return _holes_at(edges, low, end)


@triton.jit
def _punch(edges: Adjacency, holes: Holes, score: tl.tensor, start: tl.tensor) -> tuple:
    STEP: tl.constexpr = score.shape[1]
    word = tl.load(edges.holes + holes.edge, holes.position < start + STEP, 0) >> (start & _IN_WORD.value)
    bit = tl.arange(0, STEP)[None, :]
    low, high = word.to(tl.uint32), (word >> 32).to(tl.uint32)
    if STEP > 32:
        bits, count = tl.where(bit < 32, low[:, None], high[:, None]), _count_bits(low) + _count_bits(high)
    else:
        bits, count = low[:, None], _count_bits(low << 32 - STEP)
    score = tl.where(bits >> (bit & 31) & 1 != 0, -float("inf"), score)
    return score, _holes_at(edges, holes.edge + count, holes.end)


@triton.jit
def _count_bits(x: tl.tensor) -> tl.tensor:
    """Of a uint32. The interpreter has no libdevice.popc."""
    x -= x >> 1 & 0x55555555
    x = (x & 0x33333333) + (x >> 2 & 0x33333333)
    return (((x + (x >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24).to(tl.int32)


@triton.jit
def _holes_at(edges: Adjacency, edge: tl.tensor, end: tl.tensor) -> Holes:
    position = tl.load(edges.other + edge, edge < end, _NEVER)
    return Holes(edge, end, position, tl.min(position))

"""The hash of g2g_kernels/dropout.py as device functions."""

# Which members of a Problem are None is settled when a kernel is compiled, by its caller.
# mypy: disable-error-code="union-attr"

import triton
import triton.language as tl

from g2g_kernels import dropout
from g2g_kernels.triton_backend.blocks import Place
from g2g_kernels.triton_backend.problem import Problem

_RUN = tl.constexpr(dropout.RUN)
_GOLDEN = tl.constexpr(dropout.GOLDEN)
_MIX_1 = tl.constexpr(dropout.MIX_1)
_MIX_2 = tl.constexpr(dropout.MIX_2)


@triton.jit
def stream_keys(p: Problem, at: Place) -> tuple:
    """What a head's row keys and column keys start from. Kept apart, so that no loop loads the seed."""
    of_rows, of_columns = at.stream.to(tl.uint32), at.stream.to(tl.uint32)
    if p.dropout is not None:
        of_rows = _mix(tl.load(p.dropout.seed).to(tl.uint32) + of_rows * _GOLDEN)
        of_columns = _mix(tl.load(p.dropout.seed + 1).to(tl.uint32) - of_columns * _GOLDEN)
    return of_rows, of_columns


@triton.jit
def keeps(p: Problem, bases: tl.tuple, i: tl.tensor, j: tl.tensor) -> tl.tensor:
    """Whether each pair survives. i and j broadcast together."""
    return _key(bases[0], i) * _key(bases[1], j) >= tl.cast(p.dropout.least_kept, tl.uint32)


@triton.jit
def tile_keeps(
    p: Problem, bases: tl.tuple, lines: tl.tensor, start: tl.tensor, STEP: tl.constexpr, OF_KEYS: tl.constexpr
) -> tl.tensor:
    """The same for a tile of a sweep, in such a form that only the runs' factors are left in the loop."""
    own, base = bases[1 if OF_KEYS else 0], bases[0 if OF_KEYS else 1]
    start, offset = tl.cast(start, tl.uint32), tl.arange(0, STEP).to(tl.uint32)[None, :]
    of_run = _factor(base, _RUN + start // _RUN)
    if STEP > _RUN:
        tl.static_assert(STEP == 2 * _RUN)
        of_run = tl.where(offset < _RUN, of_run, _factor(base, _RUN + 1 + start // _RUN))
    elif STEP < _RUN:
        offset += start
    product = _key(own, lines)[:, None] * of_run * _factor(base, offset % _RUN)
    return product >= tl.cast(p.dropout.least_kept, tl.uint32)


@triton.jit
def _key(base: tl.tensor, position: tl.tensor) -> tl.tensor:
    position = position.to(tl.uint32)
    return _factor(base, _RUN + position // _RUN) * _factor(base, position % _RUN)


@triton.jit
def _factor(base: tl.tensor, number: tl.tensor) -> tl.tensor:
    return _mix(base + number) | 1


@triton.jit
def _mix(x: tl.tensor) -> tl.tensor:
    x = (x ^ x >> 16) * _MIX_1
    x = (x ^ x >> 15) * _MIX_2
    return x ^ x >> 16

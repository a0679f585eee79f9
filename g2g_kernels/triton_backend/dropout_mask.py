"""The hash of g2g_kernels/dropout.py as device functions."""

# Which members of a Problem are None is settled when a kernel is compiled, by its caller.
# mypy: disable-error-code="union-attr"

import triton
import triton.language as tl

from g2g_kernels import dropout
from g2g_kernels.triton_backend.blocks import Place
from g2g_kernels.triton_backend.problem import Problem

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
def keeps(p: Problem, keys: tl.tuple, i: tl.tensor, j: tl.tensor) -> tl.tensor:
    """Whether each pair survives. i and j broadcast together."""
    pair = _mix(keys[0] + i.to(tl.uint32)) ^ _mix(keys[1] + j.to(tl.uint32))
    return (_scramble(pair) >> 8).to(tl.int32) >= p.dropout.threshold


@triton.jit
def _scramble(x: tl.tensor) -> tl.tensor:
    x *= _MIX_1
    return (x ^ x >> 15) * _MIX_2


@triton.jit
def _mix(x: tl.tensor) -> tl.tensor:
    x = _scramble(x ^ x >> 16)
    return x ^ x >> 16

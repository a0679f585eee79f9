"""The dropout mask: a hash of (seed, batch, head, i, j) that every back end computes bit for bit.

All arithmetic is on unsigned 32-bit words. A row and a column each get a well-mixed key once; a pair then
costs two multiplications. With `stream = batch * H + head`:

    row_key    = mix(mix(seed[0] + stream * GOLDEN) + i)
    column_key = mix(mix(seed[1] - stream * GOLDEN) + j)
    x          = (row_key ^ column_key) * MIX_1
    keep       = ((x ^ (x >> 15)) * MIX_2) >> 8  >=  threshold(p)
"""

import torch
from torch import Tensor

GOLDEN = 0x9E3779B9
MIX_1 = 0x7FEB352D  # The multipliers and shifts of Chris Wellons's public-domain lowbias32 hash.
MIX_2 = 0x846CA68B
_WORD = 2**32 - 1


def draw_seed(device: torch.device) -> Tensor:
    """Two 32-bit words as int64, from the device's generator, so checkpointing draws them again."""
    return torch.randint(2**32, (2,), device=device)


def threshold(dropout_p: float) -> int:
    return round(dropout_p * 2**24)


def keep_scale(dropout_p: float) -> float:
    return 1 / (1 - dropout_p) if dropout_p < 1 else 0.0


def keep(seed: Tensor, stream: Tensor, i: Tensor, j: Tensor, dropout_p: float) -> Tensor:
    """Whether each pair survives. The int64 tensors `stream`, `i` and `j` broadcast together."""
    row_key = _mix(_mix(seed[0] + stream * GOLDEN) + i)
    column_key = _mix(_mix(seed[1] - stream * GOLDEN) + j)
    return _scramble(row_key ^ column_key) >> 8 >= threshold(dropout_p)


def _scramble(x: Tensor) -> Tensor:
    x = x * MIX_1 & _WORD
    return (x ^ x >> 15) * (MIX_2 - 2**32) & _WORD  # The same word, but the product fits int64.


def _mix(x: Tensor) -> Tensor:
    x = x & _WORD
    x = _scramble(x ^ x >> 16)
    return x ^ x >> 16

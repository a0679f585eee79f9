"""The dropout mask: a hash of (seed, batch, head, i, j) that every back end computes bit for bit.

All arithmetic is on unsigned 32-bit words. Each row and each column has a random odd key, and a pair draws
the top bits of their product: multiply-shift hashing, at one multiplication a pair. A key is itself a
product, of one factor for its run of 32 positions and one for its place in the run. So a sweep mixes one
word for each run, and not one for each position. With `stream = batch * H + head`:

    key(base, n) = (mix(base + RUN + n // RUN) | 1) * (mix(base + n % RUN) | 1)
    row_key      = key(mix(seed[0] + stream * GOLDEN), i)
    column_key   = key(mix(seed[1] - stream * GOLDEN), j)
    keep         = (row_key * column_key) >> 8  >=  threshold(p)
"""

import torch
from torch import Tensor

RUN = 32
GOLDEN = 0x9E3779B9
MIX_1 = 0x7FEB352D  # The multipliers and shifts of Chris Wellons's public-domain lowbias32 hash.
MIX_2 = 0x846CA68B
_WORD = 2**32 - 1
_SIGN = 2**31


def draw_seed(device: torch.device) -> Tensor:
    """Two 32-bit words as int64, from the device's generator, so checkpointing draws them again."""
    return torch.randint(2**32, (2,), device=device)


def threshold(dropout_p: float) -> int:
    return round(dropout_p * 2**24)


def least_kept(dropout_p: float) -> int:
    """The threshold for a whole product, as an int32 of the same bits. At p = 1 `keep_scale` drops all."""
    word = min(threshold(dropout_p) << 8, _WORD)
    return word - 2 * (word & _SIGN)


def keep_scale(dropout_p: float) -> float:
    return 1 / (1 - dropout_p) if dropout_p < 1 else 0.0


def keys(seed: Tensor, batch: int, heads: int, length: int) -> Tensor:
    """int32 [2, B, H, length], with the words' bits: the keys of rows, and those of columns."""
    stream = torch.arange(batch * heads, device=seed.device).view(batch, heads, 1) * GOLDEN
    base = _mix(torch.stack([seed[0] + stream, seed[1] - stream]))
    factors = (_mix(base + torch.arange(RUN + -(-length // RUN), device=seed.device)) | 1).int()
    return (factors[..., RUN:, None] * factors[..., None, :RUN]).flatten(3)[..., :length]


def drops(row_keys: Tensor, column_keys: Tensor, dropout_p: float) -> Tensor:
    """Whether each pair is dropped. The keys broadcast together."""
    # The other key is odd, so flipping this one's sign bit flips the product's: int32 then order as words do.
    return (row_keys ^ -_SIGN) * column_keys < least_kept(dropout_p) ^ -_SIGN


def _mix(x: Tensor) -> Tensor:
    x = x & _WORD
    x = (x ^ x >> 16) * MIX_1 & _WORD
    x = (x ^ x >> 15) * (MIX_2 - 2**32) & _WORD  # The same word, but the product fits int64.
    return x ^ x >> 16

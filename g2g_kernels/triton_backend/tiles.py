"""Tile sizes, from a table: autotuning would compile, and wait for the device, in the middle of training.

The entries were chosen from the compiler's reports of registers and shared memory.
"""

import functools
from typing import Literal, NamedTuple

import torch
import triton

from g2g_kernels.call import Call
from g2g_kernels.triton_backend.problem import tile_width

Pass = Literal["forward", "queries", "keys", "edges"]

SMALLEST_SHARED_MEMORY = 99 * 1024  # what a block can have on sm_86, sm_89 and sm_120
LARGE_SHARED_MEMORY = 163 * 1024  # on an A100; an H100 has more


class Tile(NamedTuple):
    """The fields are launch arguments."""

    LINES: int  # that a program owns
    STEP: int  # positions or edges per iteration; at most layout.HOLE_BITS
    num_warps: int
    num_stages: int


# By the largest head size served.
_HALF: dict[Pass, dict[int, Tile]] = {
    "forward": {64: Tile(128, 64, 4, 3), 128: Tile(128, 32, 8, 3), 256: Tile(64, 32, 4, 2)},
    "queries": {64: Tile(64, 64, 4, 3), 128: Tile(64, 32, 4, 2), 256: Tile(32, 16, 4, 2)},
    "keys": {64: Tile(64, 64, 4, 3), 128: Tile(64, 16, 4, 2), 256: Tile(32, 16, 4, 2)},
    "edges": {64: Tile(16, 32, 4, 1), 128: Tile(16, 16, 4, 1), 256: Tile(16, 16, 8, 1)},
}
_HALF_WITH_LARGE_MEMORY: dict[Pass, dict[int, Tile]] = _HALF | {
    "forward": _HALF["forward"] | {128: Tile(128, 64, 8, 3)},
    "queries": _HALF["queries"] | {128: Tile(128, 32, 8, 3)},
    "keys": _HALF["keys"] | {128: Tile(128, 16, 8, 3)},
}
# A number per pair, label or mask, needs a 64-bit address per cell of the tile.
_HALF_PER_PAIR: dict[Pass, dict[int, Tile]] = _HALF | {
    "forward": {64: Tile(64, 32, 4, 2), 128: Tile(64, 32, 4, 2), 256: Tile(32, 16, 4, 2)},
    "queries": {64: Tile(64, 32, 4, 2), 128: Tile(64, 16, 4, 2), 256: Tile(32, 16, 4, 2)},
    "keys": {64: Tile(64, 32, 4, 2), 128: Tile(64, 16, 4, 2), 256: Tile(32, 16, 4, 2)},
}
_SINGLE_FUSED = {
    32: Tile(64, 32, 8, 2),
    64: Tile(32, 32, 8, 2),
    128: Tile(32, 16, 8, 2),
    256: Tile(16, 16, 8, 1),
}
_SINGLE: dict[Pass, dict[int, Tile]] = _HALF | {
    "forward": _SINGLE_FUSED,
    "queries": _SINGLE_FUSED,
    "keys": _SINGLE_FUSED,
}


def choose(name: Pass, call: Call) -> Tile:
    if triton.knobs.runtime.interpret:  # Its time goes by the number of operations, whatever their size.
        return Tile(128, 1024, 4, 1) if name == "edges" else Tile(128, 64, 4, 1)
    return for_gpu(name, call, shared_memory(call.query.device))


def for_gpu(name: Pass, call: Call, shared_bytes: int) -> Tile:
    has_matrix = call.graph is not None and call.graph.matrix is not None
    if call.query.dtype == torch.float32:
        table = _SINGLE
    elif has_matrix or (call.mask is not None and call.mask.shape[2] > 1):
        table = _HALF_PER_PAIR
    else:
        table = _HALF_WITH_LARGE_MEMORY if shared_bytes >= LARGE_SHARED_MEMORY else _HALF
    width = tile_width(max(call.query.shape[3], call.value.shape[3]))
    return next(tile for largest, tile in table[name].items() if width <= largest)


@functools.cache
def shared_memory(device: torch.device) -> int:
    """Bytes that one block can have."""
    return torch.cuda.get_device_properties(device).shared_memory_per_block_optin


def blocks(length: int, tile: Tile) -> int:
    return -(-length // tile.LINES)

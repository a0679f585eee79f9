"""Tile sizes, from tables: autotuning would compile, and wait for the device, in the middle of training.

The half-precision entries up to head size 128 were chosen to spill no registers.
"""

import functools
from typing import Literal, NamedTuple

import torch
import triton

from g2g_kernels.call import Call
from g2g_kernels.triton_backend.problem import tile_width

Pass = Literal["forward", "queries", "keys", "edges"]

SMALLEST_SHARED_MEMORY = 99 * 1024  # what a block can have on sm_86, sm_89 and sm_120
HOPPER_SHARED_MEMORY = 227 * 1024  # Such GPUs also multiply straight from it, which frees registers.


class Tile(NamedTuple):
    """The fields are launch arguments."""

    LINES: int  # that a program owns
    STEP: int  # edges, or at most layout.HOLE_BITS positions, per iteration
    num_warps: int
    num_stages: int


class Tiles(NamedTuple):
    forward: Tile
    queries: Tile
    keys: Tile


# Each table is by the largest head size served.
_EDGES = {64: Tile(16, 32, 4, 1), 256: Tile(16, 16, 8, 1)}
_FLOAT32 = {
    32: Tiles(Tile(64, 32, 8, 2), Tile(64, 32, 8, 2), Tile(64, 32, 8, 2)),
    64: Tiles(Tile(32, 32, 8, 2), Tile(32, 32, 8, 2), Tile(32, 32, 8, 2)),
    128: Tiles(Tile(32, 16, 8, 2), Tile(32, 16, 8, 2), Tile(32, 16, 8, 2)),
    256: Tiles(Tile(16, 16, 8, 1), Tile(16, 16, 8, 1), Tile(16, 16, 8, 1)),
}
_HALF = {
    64: Tiles(Tile(128, 32, 4, 3), Tile(64, 32, 4, 3), Tile(64, 16, 4, 3)),
    128: Tiles(Tile(128, 16, 8, 3), Tile(32, 32, 4, 2), Tile(32, 32, 4, 2)),
    256: Tiles(Tile(64, 32, 4, 2), Tile(32, 16, 4, 2), Tile(32, 16, 4, 2)),
}
_HOPPER = _HALF | {
    64: Tiles(Tile(64, 64, 4, 3), Tile(64, 32, 4, 3), Tile(64, 32, 4, 3)),
    128: Tiles(Tile(128, 64, 8, 3), Tile(64, 32, 8, 2), Tile(64, 16, 8, 2)),
}
# With no dropout, mask, window, segments or shared key heads to keep track of.
_HOPPER_BARE = _HALF | {
    64: Tiles(Tile(128, 64, 4, 3), Tile(64, 64, 4, 3), Tile(64, 64, 4, 3)),
    128: Tiles(Tile(128, 64, 8, 3), Tile(128, 32, 8, 3), Tile(128, 32, 8, 3)),
}
# A label or a mask value per pair takes a 64-bit address for each cell of the tile.
_PER_PAIR = {
    64: Tiles(Tile(64, 32, 4, 1), Tile(64, 16, 4, 1), Tile(32, 16, 4, 1)),
    128: Tiles(Tile(32, 32, 8, 1), Tile(16, 32, 8, 1), Tile(16, 16, 8, 1)),
    256: Tiles(Tile(16, 32, 8, 1), Tile(16, 32, 8, 1), Tile(16, 16, 8, 1)),
}


def choose(name: Pass, call: Call) -> Tile:
    if triton.knobs.runtime.interpret:  # Its time goes by the number of operations, whatever their size.
        return Tile(128, 1024, 4, 1) if name == "edges" else Tile(128, 64, 4, 1)
    return for_gpu(name, call, shared_memory(call.query.device))


def for_gpu(name: Pass, call: Call, shared_bytes: int) -> Tile:
    width = tile_width(max(call.query.shape[3], call.value.shape[3]))
    if name == "edges":
        return next(tile for largest, tile in _EDGES.items() if width <= largest)
    table = _table(call, shared_bytes)
    return next(getattr(tiles, name) for largest, tiles in table.items() if width <= largest)


def _table(call: Call, shared_bytes: int) -> dict[int, Tiles]:
    if call.query.dtype == torch.float32:
        return _FLOAT32
    has_matrix = call.graph is not None and call.graph.matrix is not None
    if has_matrix or (call.mask is not None and call.mask.shape[2] > 1):
        return _PER_PAIR
    if shared_bytes < HOPPER_SHARED_MEMORY:
        return _HALF
    shares_keys = call.key.shape[1] < call.query.shape[1]
    is_bare = call.seed is None and call.mask is None and not call.is_local and not shares_keys
    return _HOPPER_BARE if is_bare else _HOPPER


@functools.cache
def shared_memory(device: torch.device) -> int:
    """Bytes that one block can have."""
    return triton.runtime.driver.active.utils.get_device_properties(device.index)["max_shared_mem"]


def blocks(length: int, tile: Tile) -> int:
    return -(-length // tile.LINES)

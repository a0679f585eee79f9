"""Tile sizes, from a table: autotuning would compile, and wait for the device, in the middle of training.

The table is tiles.json, or the file that G2G_TILES names; the GPU check's sweep times candidates and writes
one. An entry is named "GPU KIND WIDTH", for head sizes up to that width, and has a `Tile` for each pass. The
half-precision entries up to head size 128 were chosen to spill no registers, unless they multiply position
tables. Entries for relative positions also have the sweep of diagonals, and the same LINES in every pass, so
that all agree on where the band ends.
"""

import functools
import itertools
import json
import os
from pathlib import Path
from typing import Literal, NamedTuple

import torch
import triton

from g2g_kernels.call import Call
from g2g_kernels.triton_backend.problem import tile_width

Pass = Literal["forward", "queries", "keys", "diagonals", "edges"]

SMALLEST_SHARED_MEMORY = 99 * 1024  # what a block can have on sm_86, sm_89 and sm_120
A100_SHARED_MEMORY = 163 * 1024
HOPPER_SHARED_MEMORY = 227 * 1024  # Such GPUs also multiply straight from it, which frees registers.


class Tile(NamedTuple):
    """The fields are launch arguments."""

    LINES: int  # that a program owns
    STEP: int  # edges, or at most layout.HOLE_BITS positions, per iteration
    num_warps: int
    num_stages: int


TABLE_VARIABLE = "G2G_TILES"
TABLE: dict[str, dict[str, list[int]]] = json.loads(
    Path(os.environ.get(TABLE_VARIABLE) or Path(__file__).with_suffix(".json")).read_bytes()
)
_EDGES = {64: Tile(16, 32, 4, 1), 256: Tile(16, 16, 8, 1)}  # by the largest head size served
_WIDEST_FLOAT32_WINDOW = 128  # of band.py, in the smallest shared memory
_ENOUGH_PROGRAMS = 512  # a few for each multiprocessor
_LEAST_TURNS = 4  # of a program that stores a partial sum


def choose(name: Pass, call: Call) -> Tile:
    if triton.knobs.runtime.interpret:  # Its time goes by the number of operations, whatever their size.
        return Tile(128, 1024, 4, 1) if name == "edges" else Tile(128, 64, 4, 1)
    return for_gpu(name, call, shared_memory(call.query.device))


def for_gpu(name: Pass, call: Call, shared_bytes: int) -> Tile:
    width = tile_width(max(call.query.shape[3], call.value.shape[3]))
    if name == "edges":
        return next(tile for largest, tile in _EDGES.items() if width <= largest)
    if width > _WIDEST_FLOAT32_WINDOW and shared_bytes < A100_SHARED_MEMORY:
        _check_windows_fit(call)
    return Tile(*TABLE[_entry(gpu_class(shared_bytes), kind_of(call), width)][name])


def _check_windows_fit(call: Call) -> None:
    """Triton itself would refuse only backward, whose smallest tile takes up to 160 KB."""
    if call.query.dtype == torch.float32 and any(table is not None for table in call.positions[:3]):
        raise RuntimeError(
            "positions: this GPU has too little shared memory for a key, query or value table in float32 at "
            f'head sizes over {_WIDEST_FLOAT32_WINDOW}; use half precision, or backend="torch"'
        )


def gpu_class(shared_bytes: int) -> str:
    if shared_bytes >= HOPPER_SHARED_MEMORY:
        return "H100"
    return "A100" if shared_bytes >= A100_SHARED_MEMORY else "any"


def kind_of(call: Call) -> str:
    has_matrix = call.graph is not None and call.graph.matrix is not None
    is_per_pair = has_matrix or (call.mask is not None and call.mask.shape[2] > 1)
    if call.position_labels is not None:
        return "heavy-positions" if is_per_pair or call.query.dtype == torch.float32 else "positions"
    if call.query.dtype == torch.float32:
        return "float32"
    if is_per_pair:
        return "per-pair"  # A label or a mask value per pair takes a 64-bit address for each cell.
    shares_keys = call.key.shape[1] < call.query.shape[1]
    is_bare = call.seed is None and call.mask is None and not call.is_local and not shares_keys
    return "bare" if is_bare else "half"


@functools.cache
def _entry(gpu: str, kind: str, width: int) -> str:
    """The narrowest that serves. Without one of its own, a GPU takes any's, and a bare call half's."""
    widths = [each for each in (32, 64, 128, 256) if each >= width]
    kinds = (kind, "half") if kind == "bare" else (kind,)
    names = (f"{g} {k} {w}" for w, g, k in itertools.product(widths, (gpu, "any"), kinds))
    return next(name for name in names if name in TABLE)


@functools.cache
def shared_memory(device: torch.device) -> int:
    """Bytes that one block can have."""
    return triton.runtime.driver.active.utils.get_device_properties(device.index)["max_shared_mem"]


def blocks(length: int, tile: Tile) -> int:
    return -(-length // tile.LINES)


def parts(sums: int, turns: int) -> int:
    """Among how many programs to divide each of so many sums, of so many tiles each, to fill a GPU."""
    return max(1, min(_ENOUGH_PROGRAMS // sums, turns // _LEAST_TURNS))

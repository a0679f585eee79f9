"""The one place where kernels are declared and started."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton

from g2g_kernels.call import Call
from g2g_kernels.triton_backend import problem, tiles
from g2g_kernels.triton_backend.tiles import Tile

VERSION: str = triton.__version__
INTERPRETED: bool = triton.knobs.runtime.interpret
MAX_REGISTERS = 255  # The hardware's limit. If none is given, ptxas sets itself a lower one, and spills.


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, except that no argument named num_... selects a compiled variant."""
    counts = [name for name in inspect.signature(function).parameters if name.startswith("num_")]
    return triton.jit(function, do_not_specialize=counts)


def over_queries(kernel: Any, call: Call, tile: Tile, *args: Any, **kwargs: Any) -> None:
    """A program for each block of queries of each head."""
    batch, heads, length, _ = call.query.shape
    start(kernel, call, tile, batch * heads * tiles.blocks(length, tile), *args, **kwargs)


def over_keys(kernel: Any, call: Call, tile: Tile, *args: Any, **kwargs: Any) -> None:
    batch, heads, length, _ = call.key.shape
    start(kernel, call, tile, batch * heads * tiles.blocks(length, tile), *args, **kwargs)


def start(kernel: Any, call: Call, tile: Tile, programs: int, *args: Any, **kwargs: Any) -> None:
    """On the current stream of the call's device. The grid is flat, since its other axes end at 65,535."""
    kwargs |= problem.sizes(call) | tile._asdict()
    # Kernels compute with infinities on purpose, which the interpreter's NumPy would warn of.
    with np.errstate(all="ignore") if INTERPRETED else torch.cuda.device_of(call.query):
        kernel[(programs,)](*args, **kwargs, enable_fp_fusion=True, maxnreg=MAX_REGISTERS)

"""The `triton` back end. This file loads without Triton; `driver` is where the work starts.

In the kernels `p` is the `Problem`, `at` the `Place` of one batch item and head, i a query position and j a
key position. A program owns a block of *lines* (queries, keys or labels) and is alone in writing to them.
"""

import functools
import importlib.util

import torch
from torch import Tensor

from g2g_kernels.call import Call, Gradients
from g2g_kernels.edge_half import EdgeHalf

MAX_HEAD_SIZE = 256
OLDEST_TRITON = (3, 6)


def describe() -> str:
    if reason := _why_no_triton():
        return reason
    from g2g_kernels.triton_backend import launch

    if launch.INTERPRETED:
        return f"Triton {launch.VERSION}, interpreted"
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"Triton {launch.VERSION}, {device}"


@functools.cache
def why_not(device: torch.device, dtype: torch.dtype, head_size: int) -> str | None:
    if dtype == torch.float64:
        return "it takes float32, bfloat16 and float16, not float64"
    if head_size > MAX_HEAD_SIZE:
        return f"it takes head sizes up to {MAX_HEAD_SIZE}, and this is {head_size}"
    if reason := _why_no_triton():
        return reason
    from g2g_kernels.triton_backend import launch

    if launch.INTERPRETED and device.type in ("cpu", "cuda"):
        return None
    if device.type != "cuda":
        return f"it takes CUDA tensors (or CPU tensors under TRITON_INTERPRET=1), and these are on {device}"
    if not torch.cuda.is_available():
        return "torch finds no GPU"
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        name = torch.cuda.get_device_name(device)
        return f"it needs an NVIDIA GPU of compute capability 8.0 or more, and this is {name}"
    return None


def forward(call: Call, out: Tensor, stats: Tensor, edge_half: EdgeHalf | None = None) -> None:
    """`edge_half` takes the place of the Triton kernels for the edges of an edge list."""
    from g2g_kernels.triton_backend import driver

    driver.forward(call, out, stats, edge_half)


def backward(
    call: Call,
    out: Tensor,
    stats: Tensor,
    grad_out: Tensor,
    grads: Gradients,
    edge_half: EdgeHalf | None = None,
) -> None:
    from g2g_kernels.triton_backend import driver

    driver.backward(call, out, stats, grad_out, grads, edge_half)


def _why_no_triton() -> str | None:
    wanted = ".".join(map(str, OLDEST_TRITON))
    if importlib.util.find_spec("triton") is None:
        return f"Triton is not installed (pip install 'triton>={wanted}')"
    import triton

    if tuple(map(int, triton.__version__.split(".")[:2])) < OLDEST_TRITON:
        return f"it needs Triton {wanted} or newer, and this is {triton.__version__}"
    return None

"""Table gradients without atomics: programs store partial sums, which are then added in a fixed order."""

import torch
import triton
import triton.language as tl

from g2g_kernels.call import Tables
from g2g_kernels.triton_backend.problem import Table


def allocate(grads: Tables, parts: int, heads: int, labels: int) -> Tables:
    """Uninitialised [H, parts, labels, size] for each table."""
    return Tables(*(None if x is None else x.new_empty((heads, parts, labels, x.shape[2])) for x in grads))


def reduce(partial_sums: Tables, grads: Tables, first_label: int) -> None:
    for partial, grad in zip(partial_sums, grads, strict=True):
        if partial is not None and grad is not None:
            own_rows = grad[:, None, first_label : first_label + partial.shape[2]]
            torch.sum(partial, 1 if grad.shape[0] > 1 else (0, 1), keepdim=True, out=own_rows)


@triton.jit
def store(partial: tl.tensor, like: Table, slots: tl.tensor, present: tl.tensor, block: tl.tensor) -> None:
    """`slots` count rows of the flattened [H, parts, labels], and broadcast against the block."""
    channels = tl.arange(0, like.width)[None, :]
    tl.store(partial + slots * like.size + channels, block, (channels < like.size) & present)

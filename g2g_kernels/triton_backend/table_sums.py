"""Table gradients without atomics: programs store partial sums, which are then added in a fixed order."""

import triton
import triton.language as tl

from g2g_kernels.call import Tables
from g2g_kernels.triton_backend import launch
from g2g_kernels.triton_backend.problem import Problem, Table

# The tile for adding up label 0's many partial sums: a sector of memory wide, so that programs share them.
_SECTOR, _DEPTH = tl.constexpr(8), tl.constexpr(256)
_ZEROS = tl.constexpr(1024)  # stored at a time


def allocate(grads: Tables, parts: int, heads: int, labels: int) -> Tables:
    """Uninitialised [H, parts, labels, size] for each table."""
    return Tables(*(None if x is None else x.new_empty((heads, parts, labels, x.shape[2])) for x in grads))


@triton.jit
def store(partial: tl.tensor, like: Table, slots: tl.tensor, present: tl.tensor, block: tl.tensor) -> None:
    """`slots` count rows of the flattened [H, parts, labels], and broadcast against the block."""
    channels = tl.arange(0, like.width)[None, :]
    tl.store(partial + slots * like.size + channels, block, (channels < like.size) & present)


@triton.jit
def begin_gradients(
    p: Problem, partial_sums: Tables, grads: Tables, num_parts: tl.tensor, num_labels: tl.tensor
) -> None:
    """Fills row 0 of each gradient and zeroes the rest. Another kernel does it, to save a launch."""
    # No loop over the tables: Triton 3.6 makes variables of the constants in a tuple that is assigned.
    _begin(p, p.rel_key, partial_sums.key, grads.key, 0 * _SECTOR, num_parts, num_labels)
    _begin(p, p.rel_query, partial_sums.query, grads.query, 1 * _SECTOR, num_parts, num_labels)
    _begin(p, p.rel_value, partial_sums.value, grads.value, 2 * _SECTOR, num_parts, num_labels)
    _begin(p, p.rel_bias, partial_sums.bias, grads.bias, 3 * _SECTOR, num_parts, num_labels)
    _begin(p, p.rel_gate, partial_sums.gate, grads.gate, 4 * _SECTOR, num_parts, num_labels)


@triton.jit
def _begin(
    p: Problem,
    like: Table,
    partial: tl.tensor,
    grad: tl.tensor,
    turn: tl.constexpr,
    num_parts: tl.tensor,
    num_labels: tl.tensor,
) -> None:
    _add_up(p, like, partial, grad, turn, num_parts, 0, 1, num_labels, _SECTOR, _DEPTH)
    if grad is not None:
        per_head = num_labels.to(tl.int64) * like.size
        total = per_head * (p.heads if like.is_per_head else 1)
        own, programs = tl.program_id(0).to(tl.int64), tl.num_programs(0).to(tl.int64)
        for start in range(own * _ZEROS, total, programs * _ZEROS):
            cell = start + tl.arange(0, _ZEROS)
            tl.store(grad + cell, 0.0, (cell < total) & (cell % per_head >= like.size))


@launch.kernel
def finish_gradients(
    p: Problem,
    partial_sums: Tables,
    grads: Tables,
    num_used: tl.int32,
    num_parts: tl.int32,
    num_queries: tl.int32,
    num_keys: tl.int32,
    num_labels: tl.int32,
    LINES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Fills rows 1 to num_used. Lines are the gradients' entries."""
    _add_up(p, p.rel_key, partial_sums.key, grads.key, 0, num_parts, 1, num_used, num_labels, LINES, STEP)
    _add_up(
        p, p.rel_query, partial_sums.query, grads.query, 0, num_parts, 1, num_used, num_labels, LINES, STEP
    )
    _add_up(
        p, p.rel_value, partial_sums.value, grads.value, 0, num_parts, 1, num_used, num_labels, LINES, STEP
    )
    _add_up(p, p.rel_bias, partial_sums.bias, grads.bias, 0, num_parts, 1, num_used, num_labels, LINES, STEP)
    _add_up(p, p.rel_gate, partial_sums.gate, grads.gate, 0, num_parts, 1, num_used, num_labels, LINES, STEP)


@triton.jit
def _add_up(
    p: Problem,
    like: Table,
    partial: tl.tensor,
    grad: tl.tensor,
    turn: tl.constexpr,
    num_parts: tl.tensor,
    first_label: tl.constexpr,
    num_summed: tl.tensor,
    num_labels: tl.tensor,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """The partial sums are a matrix for each head, or one for all, whose column sums are the gradient.

    Programs take WIDTH columns each, in an order that `turn` rotates.
    """
    if grad is not None:
        rows = num_parts * (1 if like.is_per_head else p.heads)
        columns = tl.cast(num_summed, tl.int64) * like.size
        strips = (columns + WIDTH - 1) // WIDTH
        own = ((tl.program_id(0) + turn) % tl.num_programs(0)).to(tl.int64)
        for strip in range(own, strips * (p.heads if like.is_per_head else 1), tl.num_programs(0)):
            head, column = strip // strips, strip % strips * WIDTH + tl.arange(0, WIDTH)
            sums = tl.full([DEPTH, WIDTH], 0, tl.float32)
            for start in range(0, rows, DEPTH):
                row = start + tl.arange(0, DEPTH)[:, None]
                cells = partial + (head * rows + row) * columns + column[None, :]
                sums += tl.load(cells, (row < rows) & (column < columns)[None, :], 0.0)
            tl.store(
                grad + (head * num_labels + first_label) * like.size + column,
                tl.sum(sums, 0),
                column < columns,
            )

"""The gradient of a float mask: the scores' gradients, summed over what the mask broadcasts.

A mask that is the same for all keys has none, since softmax ignores it. For one that is the same for all
queries, the sweep of keys sums its lines. Any other gets a pass of its own, in which a program owns a tile.
"""

import torch
import triton.language as tl
from torch import Tensor

from g2g_kernels.call import Call
from g2g_kernels.triton_backend import blocks, launch, problem, row_terms, sweep, tiles
from g2g_kernels.triton_backend.band import Corner
from g2g_kernels.triton_backend.problem import Problem, Rows
from g2g_kernels.triton_backend.row_terms import RowTerms


def allocate_key_sums(call: Call, grad: Tensor | None) -> Tensor | None:
    """[B, H, 1, Nk] for the sweep of keys to fill, if the mask is of that kind."""
    if grad is None or grad.shape[2] > 1 or grad.shape[3] == 1:
        return None
    return grad.new_empty((*call.query.shape[:2], 1, grad.shape[3]))


def fill_of_tiles(
    call: Call, p: Problem, terms: RowTerms, grad_out: Tensor, key_sums: Tensor | None, grad: Tensor
) -> None:
    items, heads, num_queries, num_keys = grad.shape
    if key_sums is not None:
        grad.copy_(key_sums.sum_to_size(grad.shape))
    elif num_keys > 1:
        tile = tiles.choose("queries", call)
        owners = items * heads * tiles.blocks(num_queries, tile) * -(-num_keys // tile.STEP)
        members = call.query.shape[0] // items * call.query.shape[1] // heads
        parts = tiles.parts(owners, members)
        partial = grad if parts == 1 else grad.new_empty((parts, *grad.shape))
        arguments = (p, terms, problem.rows(grad_out), partial, items, heads, members, parts)
        launch.start(sum_tiles, call, tile, parts * owners, *arguments)
        if parts > 1:
            grad.copy_(partial.sum(0))


def add_of_edges(call: Call, weight: Tensor, grad_weight: Tensor, row_mean: Tensor, grad: Tensor) -> None:
    """`weight` and `grad_weight` are as `EdgeHalf.unpack` gives them."""
    graph = call.graph
    assert graph is not None and graph.row is not None and graph.col is not None
    items, heads, num_queries, num_keys = grad.shape
    if num_keys == 1:
        return
    item, i = graph.row.long() // graph.shape[1], graph.row % graph.shape[1]
    mean = row_mean.unflatten(0, (len(weight), -1)).transpose(1, 2)[:, :, item, i]
    # A shared graph has its items along the first dimension, and any other among its edges.
    copies = items if graph.shape[0] == 1 else 1
    grad_scores = (weight * (grad_weight - mean)).sum_to_size(copies, heads, graph.num_edges)
    cell = graph.col.long()
    if num_queries > 1:
        cell = cell.add_(i, alpha=num_keys)
    if items > copies:
        cell = cell.add_(item, alpha=heads * num_queries * num_keys)
    head_starts = torch.arange(copies * heads, device=cell.device) * (num_queries * num_keys)
    grad.view(-1).index_add_(0, (head_starts[:, None] + cell).flatten(), grad_scores.flatten())


@launch.kernel
def sum_tiles(
    p: Problem,
    terms: RowTerms,
    grad_out: Rows,
    partial: tl.tensor,
    num_items: tl.int32,
    num_heads: tl.int32,
    num_members: tl.int32,
    num_parts: tl.int32,
    num_queries: tl.int32,
    num_keys: tl.int32,
    num_labels: tl.int32,
    LINES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Fills `partial` [num_parts, num_items, num_heads, Nq, Nk]. Members are the heads that share a plane."""
    steps, count = (num_keys + STEP - 1) // STEP, (num_queries + LINES - 1) // LINES
    start, block = tl.program_id(0) % steps * STEP, tl.program_id(0) // steps
    first, plane = block % count * LINES, block // count
    part, item, head = plane // num_heads // num_items, plane // num_heads % num_items, plane % num_heads
    sharing_heads = p.heads // num_heads
    sums = tl.full([LINES, STEP], 0, tl.float32)
    for member in range(part, num_members, num_parts):
        stream = (item + member // sharing_heads) * p.heads + head + member % sharing_heads
        at = blocks.place(p, stream, num_queries, num_keys, num_labels)
        if sweep.visits(p, at, first, start, LINES, STEP):
            sums += row_terms.recompute(p, at, terms, grad_out, Corner(first, start), LINES, STEP).grad_score
    i, j = first + tl.arange(0, LINES)[:, None], start + tl.arange(0, STEP)[None, :]
    cells = partial + (plane.to(tl.int64) * num_queries + i) * num_keys + j
    tl.store(cells, sums, (i < num_queries) & (j < num_keys))

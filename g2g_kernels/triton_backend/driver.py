"""The order of the passes: label tiles for a label matrix, holes and edges for an edge list."""

from dataclasses import replace

import torch
from torch import Tensor

from g2g_kernels.call import Call, Gradients
from g2g_kernels.edge_half import EdgeHalf
from g2g_kernels.triton_backend import (
    edges,
    fused_backward,
    fused_forward,
    label_tiles,
    mask_gradient,
    position_gradients,
    positions,
)


def forward(call: Call, out: Tensor, stats: Tensor, edge_half: EdgeHalf | None) -> None:
    call = _prepared(call)
    if call.graph is not None and call.graph.matrix is not None:
        with torch.autocast(out.device.type, enabled=False):
            label_tiles.forward(call, out, stats)
        return
    if call.edges_only:
        out.zero_()
        stats.zero_()[..., 0].fill_(-torch.inf)
    else:
        fused_forward.run(call, positions.for_tiles(call), out, stats)
    if call.graph is not None:
        (edge_half or edges).merge(call, out, stats)


def backward(
    call: Call, out: Tensor, stats: Tensor, grad_out: Tensor, grads: Gradients, edge_half: EdgeHalf | None
) -> None:
    call = _prepared(call)
    if call.graph is not None and call.graph.matrix is not None:
        with torch.autocast(out.device.type, enabled=False):
            label_tiles.backward(call, out, stats, grad_out, grads)
        return
    _zero(*grads.positions)
    if call.graph is None:
        p = positions.for_tiles(call, stats, grad_out)
        fused_backward.run(call, p, out, stats, grad_out, None, grads)
        return

    half: EdgeHalf = edge_half or edges
    row_mean = stats.new_empty(stats.shape[:3])
    weighed = half.weigh(call, stats, grad_out, row_mean)
    if call.edges_only:
        _zero(grads.query, grads.key, grads.value, *grads.tables)
    else:
        p = positions.for_tiles(call, stats, grad_out)
        fused_backward.run(call, p, out, stats, grad_out, row_mean, grads)
    half.add_gradients(call, weighed, grad_out, row_mean, grads)
    if call.position_labels is not None:
        position_gradients.add_of_edges(call, half, weighed, grad_out, row_mean, grads.positions)
    if grads.mask is not None:
        mask_gradient.add_of_edges(call, *half.unpack(weighed), row_mean, grads.mask)


def _prepared(call: Call) -> Call:
    call = positions.by_distance(call)
    return call if call.graph is None else replace(call, graph=call.graph.indexed())


def _zero(*tensors: Tensor | None) -> None:
    for tensor in tensors:
        if tensor is not None:
            tensor.zero_()

"""The order of the passes: label tiles for a label matrix, holes and edges for an edge list."""

from dataclasses import replace

import torch
from torch import Tensor

from g2g_kernels.call import Call, Gradients
from g2g_kernels.edge_half import EdgeHalf
from g2g_kernels.triton_backend import edges, fused_backward, fused_forward, label_tiles, problem


def forward(call: Call, out: Tensor, stats: Tensor, edge_half: EdgeHalf | None) -> None:
    if call.graph is None:
        fused_forward.run(call, problem.for_tiles(call), out, stats)
    elif call.graph.matrix is not None:
        with torch.autocast(out.device.type, enabled=False):
            label_tiles.forward(call, out, stats)
    else:
        call = replace(call, graph=call.graph.indexed())
        fused_forward.run(call, problem.for_tiles(call), out, stats)
        (edge_half or edges).merge(call, out, stats)


def backward(
    call: Call, out: Tensor, stats: Tensor, grad_out: Tensor, grads: Gradients, edge_half: EdgeHalf | None
) -> None:
    if call.graph is None:
        fused_backward.run(call, problem.for_tiles(call), out, stats, grad_out, None, grads)
    elif call.graph.matrix is not None:
        with torch.autocast(out.device.type, enabled=False):
            label_tiles.backward(call, out, stats, grad_out, grads)
    else:
        call = replace(call, graph=call.graph.indexed())
        half: EdgeHalf = edge_half or edges
        row_mean = stats.new_empty(stats.shape[:3])
        weighed = half.weigh(call, stats, grad_out, row_mean)
        fused_backward.run(call, problem.for_tiles(call), out, stats, grad_out, row_mean, grads)
        half.add_gradients(call, weighed, grad_out, row_mean, grads)

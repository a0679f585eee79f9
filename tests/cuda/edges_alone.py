"""The CUDA kernels with no fused pass beside them: attention in which only edges are visible.

Nothing else then dilutes an error of theirs, and without Triton's interpreter large graphs are affordable.
"""

import dataclasses
from unittest import mock

import torch

from g2g.diagnostics import accuracy
from g2g.ops import RelationGraph, backends, relation_attention
from g2g_kernels import native
from g2g_kernels.cuda_edges import CudaEdges
from tests.attention.targets import assert_agrees
from tests.cuda import host


class EdgesAlone:
    """A back end whose fused pass sees no key."""

    def __init__(self, device):
        self.device = device
        self.edges = host.HostEdges() if device == "cpu" else CudaEdges(native.load("_cuda"))

    def why_not(self, *_):
        return None

    def forward(self, call, out, stats):
        out.zero_()
        stats[..., 0], stats[..., 1] = -torch.inf, 0
        self.edges.merge(_indexed(call), out, stats)

    def backward(self, call, out, stats, grad_out, grads):
        call, row_mean = _indexed(call), torch.full_like(stats[..., 0], torch.nan).contiguous()
        weighed = self.edges.weigh(call, stats, grad_out, row_mean)
        assert not row_mean.isnan().any() or out.isnan().any()
        for grad in grads[:3]:
            grad.zero_()
        grads.zero_tables()
        self.edges.add_gradients(call, weighed, grad_out, row_mean, grads)

    def run(self, problem, grad_out=None):
        with mock.patch.object(backends, "load", lambda _: self):
            return accuracy.run(_attend, self._placed(problem), grad_out)

    def check(self, problem):
        problem = self._placed(problem)
        is_edge, mask = problem["relations"] != 0, problem.get("attn_mask")
        is_edge = is_edge[:, None] if is_edge.dim() == 3 else is_edge
        if mask is not None:
            is_edge = mask & is_edge if mask.dtype == torch.bool else mask.where(is_edge, -torch.inf)

        def attend(attn_mask, **inputs):
            return _attend(**inputs, attn_mask=mask)

        with mock.patch.object(backends, "load", lambda _: self):
            assert_agrees(accuracy.compare(attend, problem | {"attn_mask": is_edge}))

    def _placed(self, problem):
        return {name: x.to(self.device) if torch.is_tensor(x) else x for name, x in problem.items()}


def _attend(relations, **inputs):
    return relation_attention(**inputs, relations=RelationGraph.from_dense(relations), backend="cpu")


def _indexed(call):
    return dataclasses.replace(call, graph=call.graph.as_edge_list().indexed())

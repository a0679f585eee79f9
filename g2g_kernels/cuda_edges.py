"""The edge half in CUDA C++: allocates what the kernels of csrc/cuda need, and queues them."""

import contextlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from g2g_kernels import dropout
from g2g_kernels.call import Call, Gradients, Tables


class CudaEdges:
    """An `EdgeHalf`. Every sum has a fixed order, so deterministic mode changes nothing."""

    def __init__(self, kernels: ModuleType) -> None:
        self._kernels = kernels

    def merge(self, call: Call, out: Tensor, stats: Tensor) -> None:
        with self._stream(out.device) as stream:
            self._problem(call).merge(out, stats, stream)

    def weigh(self, call: Call, stats: Tensor, grad_out: Tensor, row_mean: Tensor) -> Tensor:
        assert call.graph is not None
        batch, heads = call.query.shape[:2]
        weights = stats.new_empty((batch // call.graph.shape[0], call.graph.num_edges, heads, 2))
        with self._stream(stats.device) as stream:
            self._problem(call).weigh(grad_out, weights, row_mean, stats, stream)
        return weights

    def add_gradients(
        self, call: Call, weighed: Tensor, grad_out: Tensor, row_mean: Tensor, grads: Gradients
    ) -> None:
        problem = self._problem(call)
        workspace = weighed.new_empty(problem.table_workspace_floats())
        with self._stream(weighed.device) as stream:
            problem.add_gradients(grad_out, weighed, row_mean, grads, workspace, stream)

    def add_table_gradients(
        self, call: Call, weighed: Tensor, grad_out: Tensor, row_mean: Tensor, grads: Tables
    ) -> None:
        problem = self._problem(call)
        workspace = weighed.new_empty(problem.table_workspace_floats())
        with self._stream(weighed.device) as stream:
            problem.add_table_gradients(grad_out, weighed, row_mean, grads, workspace, stream)

    def unpack(self, weighed: Tensor) -> tuple[Tensor, Tensor]:
        signed_weight, grad_weight = weighed.transpose(1, 2).unbind(3)
        return signed_weight.abs(), grad_weight

    def _problem(self, call: Call) -> Any:
        p = call.dropout_p
        return self._kernels.Problem(call, dropout.threshold(p), dropout.keep_scale(p))

    @contextlib.contextmanager
    def _stream(self, device: torch.device) -> Iterator[int]:
        """Makes the tensors' device current, and gives the handle of its current stream."""
        with torch.cuda.device(device):
            yield torch.cuda.current_stream(device).cuda_stream

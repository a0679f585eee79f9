"""Counts, on CPU tensors, the work that a host would do for a GPU."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from g2g.ops import registration

_BODIES = {
    torch.ops.g2g.relation_attention.default: registration._forward,
    torch.ops.g2g.relation_attention_backward.default: registration._backward,
}
_WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class HostWork(TorchDispatchMode):
    """`operations` are all that reach the dispatcher, inside the registered ops too. Of these, `launches` are
    neither views nor allocations. `reads` would wait for the device."""

    def __init__(self):
        super().__init__()
        self.operations, self.launches, self.reads, self.largest = [], [], [], 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op in _BODIES:
            return self.run(_BODIES[op], *args)
        result = op(*args, **kwargs)
        self.operations.append(op)
        if not op.is_view and "empty" not in op.name() and "view" not in op.name():
            self.launches.append(op)
        if _waits(op, args, kwargs):
            self.reads.append(op)
        if torch.is_tensor(result) and result.is_floating_point():
            self.largest = max(self.largest, result.numel())
        return result

    def run(self, function, *args, **kwargs):
        with self, _Copies(self.reads):
            return function(*args, **kwargs)


class _Copies(TorchFunctionMode):
    """Copies to the host, which the dispatcher does not see of a tensor that is there already."""

    def __init__(self, reads):
        super().__init__()
        self.reads = reads

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.tolist, torch.Tensor.cpu, torch.Tensor.numpy):
            self.reads.append(function)
        return function(*args, **(kwargs or {}))


def _waits(op, args, kwargs):
    if op is torch.ops.aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return bool(_WAITS & set(op.tags)) and kwargs.get("output_size") is None

"""Selection that waits for the device once, however many tensors it serves.

Indexing by a mask waits each time, to learn the result's size. So read all counts together, and then ask
for that many places.
"""

import torch
from torch import Tensor


def read(*numbers: Tensor) -> list[int]:
    """Integer or boolean tensors of any shapes, end to end."""
    return torch.cat([each.long().flatten() for each in numbers]).tolist()


def places(flags: Tensor, count: int) -> Tensor:
    """[count, flags.dim()]: the indices of the entries that are not 0, of which there must be `count`."""
    if flags.device.type not in ("cpu", "cuda", "meta"):  # Other devices may lack the operation.
        return flags.nonzero()
    return torch.nonzero_static(flags, size=count)

"""Several labels on one pair. Each distinct set gets one id, so kernels see ordinary labels."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from g2g_kernels import counted


class LabelSets(NamedTuple):
    """Set s has the id first_id + s. Sets lie end to end, so that a large one costs the others nothing."""

    first_id: int
    starts: Tensor  # int64 [S]: where each set begins in `labels`
    labels: Tensor  # int64 [the sum of the sets' sizes]

    def to(self, device: torch.device | str) -> "LabelSets":
        return LabelSets(self.first_id, self.starts.to(device), self.labels.to(device))


def assign_ids(
    pair: Tensor, label: Tensor, size: Tensor, largest: int, first_id: int
) -> tuple[Tensor, LabelSets]:
    """Takes the entries of pairs with several labels, distinct and sorted, each with the size of its set.

    Returns ids, of which only that of each pair's last entry has a meaning, and the sets.
    """
    # Prefix doubling: entries get the same name, from 1, if the same labels of their pairs lead up to them.
    name, reach = label, 1
    while reach < largest:
        earlier = nn.functional.pad(name[:-reach] * (pair[:-reach] == pair[reach:]), (reach, 0))
        joined = name << 32 | earlier
        name, reach = 1 + torch.searchsorted(joined.sort().values, joined), 2 * reach

    # By name, the last entry of any one pair that has that set. No set ends at entry 0.
    index, is_last = torch.arange(len(pair), device=pair.device), pair != pair.roll(-1)
    is_last[-1] = True
    last = name.new_zeros(len(name) + 1).scatter_(0, name * is_last, index * is_last)
    is_set = last > 0
    num_sets, num_members = counted.read(is_set.sum(), (size[last] * is_set).sum())
    last = last[counted.places(is_set, num_sets)[:, 0]]
    sizes = size[last]
    stops = sizes.cumsum(0)
    members = index[:num_members] + (last + 1 - stops).repeat_interleave(sizes, output_size=num_members)
    return first_id - 1 + is_set.cumsum(0)[name], LabelSets(first_id, stops - sizes, label[members])


def extend_table(table: Tensor, sets: LabelSets, label_dim: int, neutral: float) -> Tensor:
    """Puts the sets' rows after row first_id - 1: neutral + sum(row - neutral) over each set's labels."""
    table = table.to(torch.promote_types(table.dtype, torch.float32)).movedim(label_dim, 0)  # [L, ...]
    rows = table.reshape(table.shape[0], -1)
    summed = nn.functional.embedding_bag(
        sets.labels, rows - neutral if neutral else rows, sets.starts, mode="sum"
    )
    summed = summed + neutral if neutral else summed
    return torch.cat([rows[: sets.first_id], summed]).view(-1, *table.shape[1:]).movedim(0, label_dim)

"""Several labels on one pair. Each distinct set gets one id, so kernels see ordinary labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from g2g_kernels import counted


@dataclass(frozen=True)
class LabelSets:
    """Set s has the id first_id + s. Sets lie end to end, so that a large one costs the others nothing."""

    first_id: int
    starts: Tensor  # int64 [S]: where each set begins in `labels`
    labels: Tensor  # int64 [the sum of the sets' sizes]
    _bags: dict[tuple[int, int], tuple[Tensor, Tensor]] = field(default_factory=dict)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "LabelSets":
        starts, labels = (each.to(device, non_blocking=non_blocking) for each in (self.starts, self.labels))
        return LabelSets(self.first_id, starts, labels)

    def members(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The labels that ids [E] stand for, end to end: each one's place in `ids`, and the label."""
        is_set, number = ids >= self.first_id, (ids - self.first_id).clamp(min=0)
        start, following = self.starts[number], self.starts[(number + 1) % len(self.starts)]
        stop = following.where(following > start, len(self.labels))  # Nothing follows the last set.
        size = (stop - start).where(is_set, 1)
        place = torch.repeat_interleave(size)
        member = torch.arange(len(place), device=ids.device) + (start + size - size.cumsum(0))[place]
        return place, self.labels[member].where(is_set[place], ids[place])

    def bags(self, num_tables: int, num_rows: int) -> tuple[Tensor, Tensor]:
        """The indices and offsets for `embedding_bag` that give every id's row, of tables laid end to end.

        They are kept, since every layer asks for the same.
        """
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return self._make_bags(num_tables, num_rows)
        if (num_tables, num_rows) not in self._bags:
            with torch.inference_mode(False):  # A later call may save them for backward.
                self._bags[num_tables, num_rows] = self._make_bags(num_tables, num_rows)
        return self._bags[num_tables, num_rows]

    def _make_bags(self, num_tables: int, num_rows: int) -> tuple[Tensor, Tensor]:
        single = torch.arange(self.first_id, device=self.labels.device)  # Each is a bag of its own.
        labels, starts = torch.cat([single, self.labels]), torch.cat([single, self.first_id + self.starts])
        table = torch.arange(num_tables, device=labels.device)[:, None]
        return (labels + table * num_rows).flatten(), (starts + table * labels.shape[0]).flatten()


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


def extend_tables(tables: Sequence[Tensor], sets: LabelSets) -> tuple[Tensor, ...]:
    """Of tables [..., L, width] of one shape. Each keeps its rows below first_id, and gets the sets' sums.

    One sum serves all the tables and heads, and its results are contiguous, as the kernels need them.
    """
    stacked = torch.stack(list(tables))
    *leading, num_rows, width = stacked.shape
    indices, offsets = sets.bags(math.prod(leading), num_rows)
    summed = nn.functional.embedding_bag(indices, stacked.flatten(0, -2), offsets, mode="sum")
    return summed.view(*leading, sets.first_id + sets.starts.shape[0], width).unbind()

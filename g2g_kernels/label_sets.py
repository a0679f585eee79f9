"""Several labels on one pair. Each distinct set gets one id, so kernels see ordinary labels."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class LabelSets(NamedTuple):
    """Set s has the id first_id + s. Sets lie end to end, so that a large one costs the others nothing."""

    first_id: int
    starts: Tensor  # int64 [S]: where each set begins in `labels`
    labels: Tensor  # int64 [the sum of the sets' sizes]

    def to(self, device: torch.device | str) -> "LabelSets":
        return LabelSets(self.first_id, self.starts.to(device), self.labels.to(device))


def assign_ids(pair: Tensor, label: Tensor, first_id: int) -> tuple[Tensor, Tensor, LabelSets]:
    """Takes distinct (pair, label) entries, sorted by pair and then label, some pair among them twice.

    Returns the distinct pairs, an id for each, and the sets. A pair with one label keeps it as its id.
    """
    pairs, sizes = pair.unique_consecutive(return_counts=True)
    first_entry = sizes.cumsum(0) - sizes
    ids, next_id, num_members = label[first_entry], first_id, 0
    sizes, by_size = sizes.sort()
    distinct_sizes, counts = sizes.unique_consecutive(return_counts=True)
    starts, members = [], []
    for size, owners in zip(distinct_sizes.tolist(), by_size.split(counts.tolist()), strict=True):
        if size > 1:  # Only sets of one size can be equal, and those make a rectangle.
            entries = first_entry[owners, None] + torch.arange(size, device=pair.device)
            sets, index = label[entries].unique(dim=0, return_inverse=True)
            ids[owners] = next_id + index
            starts.append(num_members + size * torch.arange(len(sets), device=pair.device))
            members.append(sets.flatten())
            next_id, num_members = next_id + len(sets), num_members + sets.numel()
    return pairs, ids, LabelSets(first_id, torch.cat(starts), torch.cat(members))


def extend_table(table: Tensor, sets: LabelSets, label_dim: int, neutral: float) -> Tensor:
    """Puts the sets' rows after row first_id - 1: neutral + sum(row - neutral) over each set's labels."""
    table = table.to(torch.promote_types(table.dtype, torch.float32)).movedim(label_dim, 0)  # [L, ...]
    rows = table.reshape(table.shape[0], -1)
    summed = nn.functional.embedding_bag(sets.labels, rows - neutral, sets.starts, mode="sum") + neutral
    return torch.cat([rows[: sets.first_id], summed]).view(-1, *table.shape[1:]).movedim(0, label_dim)

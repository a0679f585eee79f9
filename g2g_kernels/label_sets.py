"""Several labels on one pair. Each distinct set gets one id, so kernels see ordinary labels."""

import torch
from torch import Tensor


def assign_ids(pair: Tensor, label: Tensor, first_id: int) -> tuple[Tensor, Tensor, Tensor]:
    """Takes distinct (pair, label) entries, sorted by pair and then label.

    Returns the distinct pairs, an id for each, and the sets [S, K], padded with 0.
    A pair with one label keeps it as its id; set s has the id first_id + s.
    """
    pairs, owner, sizes = pair.unique_consecutive(return_inverse=True, return_counts=True)
    first_entry = sizes.cumsum(0) - sizes
    is_set = sizes > 1
    in_set = is_set[owner]
    slot = torch.arange(len(pair), device=pair.device) - first_entry[owner]
    members = label.new_zeros(int(is_set.sum()), int(sizes.max()))
    members[(is_set.cumsum(0) - 1)[owner[in_set]], slot[in_set]] = label[in_set]
    sets, set_index = members.unique(dim=0, return_inverse=True)
    ids = label[first_entry]
    ids[is_set] = first_id + set_index
    return pairs, ids, sets


def extend_table(table: Tensor, sets: Tensor, first_id: int, label_dim: int, neutral: float) -> Tensor:
    """Puts the sets' rows after row first_id - 1: neutral + sum(row - neutral) over each set's labels."""
    table = table.to(torch.promote_types(table.dtype, torch.float32)).movedim(label_dim, -1)  # [..., L]
    members = table.index_select(-1, sets.flatten()).unflatten(-1, sets.shape)  # [..., S, K]
    summed = torch.where(sets > 0, members - neutral, 0).sum(-1) + neutral
    return torch.cat([table[..., :first_id], summed], dim=-1).movedim(-1, label_dim)

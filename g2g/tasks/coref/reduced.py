"""The reduced document: only the words of candidate mentions, with a separator for each gap."""

import dataclasses

import torch
from torch import Tensor

from g2g.nn.ranges import members
from g2g.nn.subwords import Row


def reduce(row: Row, first: Tensor, last: Tensor) -> tuple[Row, Tensor]:
    """A row in which each item is one segment, and the pieces of `row` that it has.

    Words keep their numbers and pieces their positions. `first` and `last` are the candidates' words.
    """
    # One more than the words: the last stands for word -1.
    is_covered = torch.zeros(len(row.first) + 1, dtype=torch.bool, device=first.device)
    is_covered[members(first, last)[1]] = True
    is_text = is_covered[row.word]
    is_separator = is_text.roll(1) & ~is_text
    is_kept = is_text | is_separator
    is_kept[row.opening] = True
    kept, place = is_kept.nonzero()[:, 0], is_kept.cumsum(0) - 1
    reduced = dataclasses.replace(
        row,
        ids=row.ids.where(~is_separator, row.ids[-1])[kept],
        word=row.word.where(is_text, -1)[kept],
        segment=row.piece_item[kept],
        position=row.position[kept],
        piece_item=row.piece_item[kept],
        first=place[row.first],
        opening=place[row.opening],
    )
    return reduced, kept

"""Carries edges between words over to the words' tokens."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from g2g_kernels.arguments import check_integers, check_range, describe

SPREADS = ("first", "all")


def as_tensor(word_ids: Any) -> Tensor:
    """int64 [B, T] with -1 for no word, from [B, T] or [T]. An array holds a tokenizer's None as NaN."""
    if not isinstance(word_ids, Tensor):
        try:
            word_ids = torch.from_numpy(np.array(word_ids, dtype=np.float64))
        except (TypeError, ValueError):
            expected = "rows of one length, padding included, that hold integers or None"
            raise ValueError(f"word_ids: expected {expected}, got {describe(word_ids)}") from None
    if word_ids.is_floating_point():
        word_ids = word_ids.nan_to_num(-1.0)
        word_ids = word_ids.long() if (word_ids == word_ids.round()).all() else word_ids
    check_integers("word_ids", word_ids, {2: "[B, T]", 1: "[T]"})
    return torch.atleast_2d(word_ids).long()


def over_tokens(edges: Tensor, word_ids: Tensor, num_words: int, spread: str) -> Tensor:
    """From batch, row, col and label [4, E] over words to the same over tokens, for word ids [B, T]."""
    check_range("word_ids", word_ids, -1, num_words)
    first, count = _pieces(word_ids, num_words)
    batch, ends, label = edges[0], edges[1:3], edges[3]
    sizes = count[batch, ends]  # [2, E]
    if (sizes == 0).any():
        _warn_of_gaps(batch, ends, count)
    pairs = sizes.prod(0) if spread == "all" else sizes.amin(0).clamp(max=1)
    edge = torch.repeat_interleave(pairs)
    row, col = first[batch, ends][:, edge]
    if spread == "all":
        number = torch.arange(len(edge), device=edge.device) - (pairs.cumsum(0) - pairs)[edge]
        row, col = row + number // sizes[1, edge], col + number % sizes[1, edge]
    return torch.stack([batch[edge], row, col, label[edge]])


def _pieces(word_ids: Tensor, num_words: int) -> tuple[Tensor, Tensor]:
    """[B, num_words] each: a word's first token, and its number of tokens."""
    slot = word_ids + 1  # Slot 0 takes what belongs to no word.
    begins = (slot != nn.functional.pad(slot, (1, 0))[:, :-1]).long()
    position = torch.arange(slot.shape[1], device=slot.device)
    zeros = slot.new_zeros(len(slot), num_words + 1)
    runs, first, count = (
        zeros.scatter_add(1, slot, each)[:, 1:] for each in (begins, begins * position, torch.ones_like(slot))
    )
    if (runs > 1).any():
        item, word = (runs > 1).nonzero()[0].tolist()
        raise ValueError(
            f"word_ids: word {word} of item {item} stands in two places; in a pair of texts, number the "
            "second's words on from the first's, or give them None"
        )
    return first, count


def _warn_of_gaps(batch: Tensor, ends: Tensor, count: Tensor) -> None:
    """Truncation takes words from the ends. One that is missing between others may surprise the user."""
    before = count.cumsum(1)
    is_gap = (count == 0) & (before > 0) & (before < before[:, -1:])
    if is_gap[batch, ends].any():
        warnings.warn(
            "a word between others has no token, so its edges are left out: the tokenizer removes all its "
            "characters, or the first of two texts was truncated",
            stacklevel=4,
        )

"""Words to subwords, and sentences to one packed row."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

_ROW_MULTIPLE = 32  # Matrix libraries prepare a kernel for each new length.
_SPECIAL = -1


@dataclass(frozen=True)
class Pieces:
    """A sentence as the encoder reads it: one segment between special tokens, or several if it is long."""

    ids: np.ndarray
    word: np.ndarray  # each piece's word, or -1 for a special token
    segment: np.ndarray  # from 0
    first: np.ndarray  # each word's first piece

    def __len__(self) -> int:
        return len(self.ids)


def split_words(
    tokenizer: PreTrainedTokenizerBase, sentences: Sequence[Sequence[str]], limit: int
) -> list[Pieces]:
    """No segment has more than `limit` pieces. A word that yields none becomes the unknown token."""
    forms = list(dict.fromkeys(itertools.chain.from_iterable(sentences)))
    if not forms:
        return []
    # The space marks a word's start for byte-level vocabularies. "[SEP]" in a text stays text.
    spaced = [f" {form}" for form in forms]
    ids = tokenizer(spaced, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]
    opening, closing = _special(tokenizer, "cls", "bos", "eos"), _special(tokenizer, "sep", "eos")
    unknown = [_special(tokenizer, "unk", "mask", "eos")]
    pieces_of = {form: own or unknown for form, own in zip(forms, ids, strict=True)}
    return [_lay_out([pieces_of[form] for form in words], opening, closing, limit) for words in sentences]


def _special(tokenizer: PreTrainedTokenizerBase, *names: str) -> int:
    for name in names:
        if (token_id := getattr(tokenizer, f"{name}_token_id")) is not None:
            return token_id
    raise ValueError(f"the encoder's tokenizer has no {' or '.join(names)} token")


def _lay_out(words: list[list[int]], opening: int, closing: int, limit: int) -> Pieces:
    counts = np.array([len(word) for word in words])
    total = int(counts.sum())
    segments = -(-total // (limit - 2))
    own_segment = np.arange(total) * segments // total  # of even lengths
    place = np.arange(total) + 2 * own_segment + 1
    sizes = np.bincount(own_segment) + 2
    ids, word = np.full(total + 2 * segments, closing), np.full(total + 2 * segments, _SPECIAL)
    ids[sizes.cumsum() - sizes] = opening
    ids[place] = list(itertools.chain.from_iterable(words))
    word[place] = np.arange(len(words)).repeat(counts)
    return Pieces(ids, word, np.arange(segments).repeat(sizes), place[counts.cumsum() - counts])


@dataclass(frozen=True)
class Row:
    """Sentences laid end to end and kept apart by segments, so that a batch has almost no padding.

    Words are numbered through the whole row.
    """

    ids: Tensor  # [N]
    word: Tensor  # [N]: each piece's word, or -1
    segment: Tensor  # [N]
    first: Tensor  # [words]: each word's first piece
    sentence: Tensor  # [words]: each word's sentence
    opening: Tensor  # [sentences]: each sentence's opening special token
    first_word: Tensor  # [sentences]


def pack(sentences: Sequence[Pieces], device: torch.device) -> Row:
    lengths, words, segments = np.array([(len(s), len(s.first), s.segment[-1] + 1) for s in sentences]).T
    opening, first_word, first_segment = (counts.cumsum() - counts for counts in (lengths, words, segments))
    ids, word, segment, first = (
        np.concatenate([getattr(each, name) for each in sentences])
        for name in ("ids", "word", "segment", "first")
    )
    word = np.where(word == _SPECIAL, _SPECIAL, word + first_word.repeat(lengths))
    padding = np.arange(-len(ids) % _ROW_MULTIPLE)  # Each is a segment of its own.
    arrays = (
        np.append(ids, np.full_like(padding, ids[-1])),
        np.append(word, np.full_like(padding, _SPECIAL)),
        np.append(segment + first_segment.repeat(lengths), segments.sum() + padding),
        first + opening.repeat(words),
        np.arange(len(sentences)).repeat(words),
        opening,
        first_word,
    )
    return Row(*(torch.from_numpy(array).to(device) for array in arrays))

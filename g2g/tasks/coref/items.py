"""A document, or a window of one, as the model reads it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from g2g.formats.document import Document
from g2g.nn.subwords import Pieces
from g2g.tasks.coref.graph import Mentions

NUM_CASES = 4


@dataclass(frozen=True)
class Item:
    document: Document
    offset: int  # of its first word in the document
    pieces: Pieces
    sentence: Tensor  # [words]
    form: Tensor  # [words]: equal for words that differ only in case
    case: Tensor  # [words]: an uncased encoder has no other sign of a name
    gold: Mentions | None
    start: None = None

    def __len__(self) -> int:
        return len(self.pieces)


def describe_words(sentences: Sequence[Sequence[str]], device: torch.device) -> Tensor:
    """An item's `sentence`, `form` and `case`."""
    ids: dict[str, int] = {}
    table = [
        (number, ids.setdefault(form.casefold(), len(ids)), _case(form))
        for number, forms in enumerate(sentences)
        for form in forms
    ]
    return torch.tensor(table, device=device).T.contiguous()


def _case(form: str) -> int:
    return 1 + (form.isupper() and len(form) > 1) if form[:1].isupper() else 0 if form.islower() else 3

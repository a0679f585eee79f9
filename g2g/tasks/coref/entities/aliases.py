"""Which names are one entity. Likely pairs join first, unless other names of theirs tell against it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from g2g.formats.coref.word_classes import Gender
from g2g.tasks.coref.entities.names import Names
from g2g.tasks.coref.entities.pairs import NUM_FEATURES, Pairs

_LIKELY, _UNLIKELY = 0.0, -2.0  # log-odds


class AliasScorer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(NUM_FEATURES, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        """[pairs] log-odds."""
        return self.linear(features)[:, 0]

    @torch.no_grad()
    def group(self, names: Names, pairs: Pairs, known: Sequence[int]) -> np.ndarray:
        return group(names, pairs, self(torch.from_numpy(pairs.features)).numpy(), known)


def group(names: Names, pairs: Pairs, odds: np.ndarray, known: Sequence[int]) -> np.ndarray:
    """Each name's entity, from 0. Names with the same `known` label share one, and two labels never do.

    Most names of one person look unrelated, so only unlikely kin tell against a union, as two sisters' do.
    """
    entity, labels = np.arange(len(names)), np.array(known, dtype=np.int64)
    for label in {*known} - {-1}:
        entity[labels == label] = np.argmax(labels == label)
    is_against = pairs.are_apart | (pairs.are_kin & (odds < _UNLIKELY))
    one, other = pairs.rarer[is_against], pairs.commoner[is_against]
    order = np.lexsort((-odds, ~pairs.are_alike))
    for pair in order[odds[order] > _LIKELY]:
        ends = [pairs.rarer[pair], pairs.commoner[pair]]
        is_member = np.isin(entity, entity[ends])
        is_barred = (
            any(names.is_title[end] and (entity == entity[end]).sum() > 1 for end in ends)  # It fits many.
            or len({*labels[is_member]} - {-1}) > 1
            or {Gender.MALE, Gender.FEMALE} <= {*names.gender[is_member]}
            or (is_member[one] & is_member[other] & (entity[one] != entity[other])).any()
        )
        if not is_barred:
            entity[is_member] = entity[ends].min()
    return np.unique(entity, return_inverse=True)[1]

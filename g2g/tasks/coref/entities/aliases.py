"""Which names are one entity's. Commonest first, each joins an entity or begins one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from g2g.formats.coref.word_classes import Gender
from g2g.tasks.coref.entities.names import NUM_PAIR_FEATURES, NUM_TRAITS, Names

_SIZE = 32


class Options(NamedTuple):
    """The entities that one name may join, each seen through some of its names."""

    entities: list[int]
    pairs: np.ndarray  # [pairs, NUM_PAIR_FEATURES + 1]; the last is the other name's share of its entity
    option: np.ndarray  # [pairs]: an index into `entities`


class AliasScorer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pair = nn.Sequential(nn.Linear(NUM_PAIR_FEATURES + 1, _SIZE), nn.ReLU())
        self.entity = nn.Linear(2 * _SIZE, 1)
        self.alone = nn.Linear(NUM_TRAITS, 1)

    def forward(self, pairs: Tensor, option: Tensor, traits: Tensor) -> Tensor:
        """[options]: the log-odds of each against a new entity. `traits` are of each option's name."""
        hidden = self.pair(pairs)
        index, empty = option[:, None].expand_as(hidden), hidden.new_zeros(len(traits), _SIZE)
        strongest = empty.scatter_reduce(0, index, hidden, "amax")
        usual = empty.index_add(0, option, hidden * pairs[:, -1:])
        return (self.entity(torch.cat([strongest, usual], 1)) - self.alone(traits))[:, 0]

    def choose(self, names: Names, name: int, options: Options) -> int | None:
        traits = names.traits[[name] * len(options.entities)]
        scores = self(*map(torch.from_numpy, (options.pairs, options.option, traits)))
        return options.entities[int(scores.argmax())] if scores.max() > 0 else None


def group(
    names: Names, known: Sequence[int], choose: Callable[[Names, int, Options], int | None]
) -> np.ndarray:
    """Each name's entity, from 0. Names with the same `known` label share one, and two labels never do.

    A label of -1 is none. `choose` also sees each label's first name, which may join an unlabelled entity.
    """
    entity: list[int] = []
    members: list[list[int]] = []
    labelled: dict[int, int] = {}
    for name, label in enumerate(known):
        chosen = labelled.get(label)
        if chosen is None:
            options = options_of(names, name, entity, members, {*labelled.values()} if label >= 0 else set())
            chosen = choose(names, name, options) if options.entities else None
        if chosen is None:
            chosen = len(members)
            members.append([])
        if label >= 0:
            labelled[label] = chosen
        entity.append(chosen)
        members[chosen].append(name)
    return np.array(entity, dtype=np.int64)


def options_of(
    names: Names, name: int, entity: Sequence[int], members: Sequence[list[int]], barred: set[int]
) -> Options:
    """`entity` and `members` hold the commoner names. A "Mr." never joins a "Mrs."."""
    related = names.related(name)
    opposite = {Gender.MALE: Gender.FEMALE, Gender.FEMALE: Gender.MALE}.get(names.gender[name])
    entities = sorted({entity[other] for other in related} - barred)
    entities = [each for each in entities if opposite not in names.gender[members[each]]]
    pairs, option = [], []
    for number, each in enumerate(entities):
        others = [other for other in members[each] if other in related or other == members[each][0]]
        total = names.count[others].sum()
        pairs += [[*names.features(name, other), names.count[other] / total] for other in others]
        option += [number] * len(others)
    table = np.array(pairs, dtype=np.float32).reshape(-1, NUM_PAIR_FEATURES + 1)
    return Options(entities, table, np.array(option, dtype=np.int64))

"""Everything that the entity stage works out of a document before any of its weights is used."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from g2g.tasks.coref.entities import chains, mentions, nodes
from g2g.tasks.coref.entities.mentions import Reading
from g2g.tasks.coref.entities.names import Names
from g2g.tasks.coref.entities.text import Text


@dataclass(frozen=True)
class Book:
    text: Text
    reading: Reading
    mentions: mentions.Described
    chains: chains.Chains
    names: Names
    nodes: nodes.Nodes

    @classmethod
    def of(cls, text: Text, reading: Reading, vocabulary: Mapping[str, int]) -> "Book":
        """`reading` has at least one mention."""
        described = mentions.describe(text, reading, vocabulary)
        followed = chains.follow(reading, described)
        names = Names(text, reading, described, followed)
        return cls(
            text, reading, described, followed, names, nodes.build(text, reading, described, vocabulary)
        )

    def labels_of_names(self, label: np.ndarray) -> list[int]:
        """From each mention's label or -1, the commonest among each name's mentions."""
        return commonest(self.mentions.name, label, len(self.names)).tolist()

    def labels_of_nodes(self, label: np.ndarray) -> np.ndarray:
        return commonest(self.nodes.of_mention, label, len(self.nodes.kind))


def commonest(group: np.ndarray, label: np.ndarray, groups: int) -> np.ndarray:
    """[groups]: each one's commonest label, or -1 if it has none."""
    is_known = (group >= 0) & (label >= 0)
    (own_group, own_label), counts = np.unique([group[is_known], label[is_known]], axis=1, return_counts=True)
    order = np.lexsort((-counts, own_group))
    labelled, best = np.unique(own_group[order], return_index=True)
    result = np.full(groups, -1)
    result[labelled] = own_label[order[best]]
    return result

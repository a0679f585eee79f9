"""From each node's chances to clusters. Mentions of no named entity are joined by the encoder's links."""

from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from g2g.tasks.coref.entities.book import Book

_FAINT = 1e-3
_DOUBT = 0.1  # Links that are together much weaker than this do not say which unnamed entity it is.


class Chances(NamedTuple):
    """[mentions] each."""

    entity: np.ndarray  # the likeliest named one
    named: np.ndarray  # its probability
    unnamed: np.ndarray  # the probability of all unnamed entities together


class _Unnamed:
    """The unnamed entities so far. Their numbers are negative, and never a named one's."""

    def __init__(self, book: Book) -> None:
        self.reading, self.genders = book.reading, book.mentions.gender.tolist()
        self.gender_of: dict[int, int] = {}

    def likeliest(self, mention: int, cluster: list[int], barred: Container[int]) -> tuple[int, float]:
        """The one that the mention would join or begin, and its share of the links to any of them."""
        probabilities, gender = self.reading.probability[mention].tolist(), self.genders[mention]
        votes = defaultdict(float, {-1 - mention: max(1 - sum(probabilities), 0.0)})
        for other, probability in zip(self.reading.antecedent[mention].tolist(), probabilities, strict=True):
            if probability < _FAINT:
                break
            entity = cluster[other]
            if entity < 0 and entity not in barred and gender in (0, self.gender_of.get(entity, gender)):
                votes[entity] += probability
        best = max(votes, key=votes.__getitem__)
        return best, votes[best] / (sum(votes.values()) + _DOUBT)

    def add(self, mention: int, entity: int) -> None:
        if self.genders[mention]:
            self.gender_of.setdefault(entity, self.genders[mention])


def decode(book: Book, chances: Chances, given: np.ndarray) -> np.ndarray:
    """A number for each mention that is equal within a cluster.

    `given` is each mention's given cluster, or -1. One with no name is still kept whole, and apart.
    """
    unnamed, cluster = _Unnamed(book), list[int]()
    of_node: dict[int, int] = {}
    of_given: dict[int, int] = {}
    rows = zip(*(each.tolist() for each in (book.nodes.of_mention, given, *chances)), strict=True)
    for mention, (node, label, named, chance, chance_of_unnamed) in enumerate(rows):
        chosen = of_given.get(label) if label >= 0 else of_node.get(node)
        if chosen is None:
            entity, share = unnamed.likeliest(mention, cluster, of_given.values() if label >= 0 else ())
            chosen = named if chance > chance_of_unnamed * share else entity
        cluster.append(chosen)
        unnamed.add(mention, chosen)
        of_node[node] = chosen
        if label >= 0:
            of_given[label] = chosen
    return np.unique(cluster, return_inverse=True)[1]

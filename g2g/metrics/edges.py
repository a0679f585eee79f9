"""Labelled edges: one is right if its two ends and its label are."""

from collections.abc import Iterable

from g2g.errors import InputError
from g2g.formats.document import Document, Edge, Sentence, error_at
from g2g.metrics.pairing import overlap_scores, paired_sentences


def score(gold: Iterable[Document], predicted: Iterable[Document]) -> dict[str, float]:
    pairs = [({*edges_of(key)}, {*edges_of(found)}) for key, found in paired_sentences(gold, predicted)]
    if not any(key for key, _ in pairs):
        raise InputError("the gold data has no edges")
    return overlap_scores(pairs)


def edges_of(sentence: Sentence) -> list[Edge]:
    if sentence.edges is None:
        raise error_at(sentence, 0, 'expected the key "edges"; write [] for a graph that has none')
    return sentence.edges

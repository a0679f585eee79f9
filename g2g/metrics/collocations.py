"""Collocations: spans with their function and role, each sentence's functions, and whole sentences."""

from collections.abc import Iterable

from g2g.errors import InputError
from g2g.formats.collocations import parts_of
from g2g.formats.document import Document, Sentence
from g2g.metrics.pairing import overlap_scores, paired_sentences


def score(gold: Iterable[Document], predicted: Iterable[Document]) -> dict[str, float]:
    pairs = list(paired_sentences(gold, predicted))
    if not any(key.collocations for key, _ in pairs):
        raise InputError("the gold data has no collocations")
    return overlap_scores((_spans(key), _spans(own)) for key, own in pairs) | {
        name: 100 * sum(view(key) == view(own) for key, own in pairs) / len(pairs)
        for name, view in (("accuracy", _functions), ("exact", _spans))
    }


def _spans(sentence: Sentence) -> set[object]:
    return {(name, span.words) for each in sentence.collocations for name, span in parts_of(each)}


def _functions(sentence: Sentence) -> set[object]:
    return {each.function for each in sentence.collocations}

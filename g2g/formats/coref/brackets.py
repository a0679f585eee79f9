"""Mentions as the opening and closing brackets that the CoNLL layouts put on words."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from g2g.errors import InputError
from g2g.formats.document import Document, Span, span_of

Ranges = Iterable[Iterable[tuple[int, int]]]


class Brackets:
    """Pairs brackets as they are read. A closing one ends the latest open mention of its entity."""

    def __init__(self, file: str) -> None:
        self.file = file
        self._open: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._closed: dict[str, list[tuple[int, int]]] = {}

    def open(self, entity: str, first: int, line: int) -> None:
        self._open[entity].append((first, line))
        self._closed.setdefault(entity, [])

    def close(self, entity: str, stop: int, line: int) -> None:
        if not self._open[entity]:
            raise InputError(f"{self.file}:{line}: a mention of entity {entity} ends here, but none is open")
        self._closed[entity].append((self._open[entity].pop()[0], stop))

    def finish(self) -> dict[str, list[tuple[int, int]]]:
        """Each entity's half-open ranges of words."""
        for entity, unclosed in self._open.items():
            for _, line in unclosed:
                raise InputError(
                    f"{self.file}:{line}: a mention of entity {entity} begins here and never ends"
                )
        return self._closed


def clusters_of(document: Document, ranges: Ranges) -> list[list[Span]]:
    words = document.words
    return [[span_of(words, *ends, document.text) for ends in sorted(each)] for each in ranges if each]


def with_probabilities(
    clusters: list[list[Span]], by_words: Mapping[range, float | None]
) -> list[list[Span]]:
    if not by_words:
        return clusters
    return [[dataclasses.replace(x, probability=by_words.get(x.words)) for x in each] for each in clusters]


def marks(
    clusters: Sequence[Sequence[Span]], name: Callable[[int], str], fields: Callable[[Span], str]
) -> dict[int, list[str]]:
    """Each word's brackets, ordered so that they nest. `name` is given a cluster's index."""
    mentions = sorted(
        ((span, number) for number, cluster in enumerate(clusters) for span in cluster),
        key=lambda each: (each[0].words.start, -each[0].words.stop),
    )
    closings, openings = defaultdict[int, list[str]](list), defaultdict[int, list[str]](list)
    singles = defaultdict[int, list[str]](list)
    enclosing = defaultdict[int, list[Span]](list)
    for span, number in mentions:
        first, last, outer = span.words[0], span.words[-1], enclosing[number]
        while outer and outer[-1].words.stop <= first:
            outer.pop()
        if outer and outer[-1].words[-1] < last:
            raise InputError(
                f"brackets cannot hold {outer[-1].text!r} and {span.text!r}, which cross; use .jsonl"
            )
        outer.append(span)
        if first == last:
            singles[first].append(f"({name(number)}{fields(span)})")
        else:
            openings[first].append(f"({name(number)}{fields(span)}")
            closings[last].insert(0, f"{name(number)})")
    return {
        word: singles[word] + closings[word] + openings[word]
        if closings[word]
        else openings[word] + singles[word]
        for word in {*closings, *openings, *singles}
    }

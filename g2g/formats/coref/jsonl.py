"""JSON Lines with `doc_key`, `sentences` and `clusters`. A mention is its first and last word, from 0."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from g2g.errors import InputError
from g2g.formats import probabilities, records
from g2g.formats.coref.brackets import clusters_of, with_probabilities
from g2g.formats.document import Document, Span

SCORES = "cluster_probabilities"  # one for each mention of `clusters`
_PREDICTED, _GIVEN = "predicted_clusters", "given_clusters"


def read(lines: Iterable[str], file: str) -> Iterator[Document]:
    return records.read(lines, file, _parse)


def _parse(record: dict[str, Any]) -> Document:
    sentences = records.listed(records.required(record, "sentences"), "sentences", list, "lists of words")
    document = Document([records.sentence(forms, "sentences") for forms in sentences])
    document.name = str(record["doc_key"]) if "doc_key" in record else None
    words = document.words
    if "word_offsets" in record:
        offsets = _pairs(record["word_offsets"], "word_offsets")
        document.text = records.required(record, "text")
        if not isinstance(document.text, str) or [document.text[a:b] for a, b in offsets] != [
            word.form for word in words
        ]:
            raise InputError("word_offsets: expected each word's characters in text")
        for word, offset in zip(words, offsets, strict=True):
            word.start, word.end = offset
    document.clusters = with_probabilities(_clusters(document, record, "clusters"), _scores(record))
    _clusters(document, record, _PREDICTED)  # A fault in it gets its line number only here.
    document.given_clusters = _clusters(document, record, _GIVEN)
    given = Counter(words for each in document.given_clusters for words in {span.words for span in each})
    if shared := [[words[0], words[-1]] for words, count in given.items() if count > 1]:
        raise InputError(f"{_GIVEN}: the mention {shared[0]} is in two clusters")
    document.paragraphs = _paragraphs(record, len(sentences))
    document.partial = record.get("partial", False)
    if not isinstance(document.partial, bool):
        raise InputError(f"partial: expected true or false, got {document.partial!r:.60}")
    names = record.get("names")
    if isinstance(names, list) and [*map(type, names)] == [str] * len(record.get("clusters", ())):
        document.names = [name for name, each in zip(names, record.get("clusters", ()), strict=True) if each]
    return document


def _scores(record: dict[str, Any]) -> dict[range, float | None]:
    if record.get(SCORES) is None:
        return {}
    clusters, lists = record.get("clusters", []), records.listed(record[SCORES], SCORES, list, "lists")
    if len(lists) != len(clusters):
        raise InputError(f"{SCORES}: expected a list for each of {len(clusters)} clusters, got {len(lists)}")
    by_words: dict[range, float | None] = {}
    for cluster, own in zip(clusters, lists, strict=True):
        chances = probabilities.from_json(SCORES, own, len(cluster), "mentions")
        by_words.update(zip((range(first, last + 1) for first, last in cluster), chances, strict=True))
    return by_words


def _paragraphs(record: dict[str, Any], sentences: int) -> list[int]:
    starts = records.listed(record.get("paragraphs") or [], "paragraphs", int, "sentences' numbers")
    if outside := [start for start in starts if not 0 <= start < sentences]:
        raise InputError(f"paragraphs: expected sentences from 0 to {sentences - 1}, got {outside[0]}")
    return sorted({*starts})


def as_predicted(document: Document) -> Document:
    """Other systems leave gold in `clusters`, and write their own beside it."""
    if _PREDICTED in document._record:
        return dataclasses.replace(document, clusters=_clusters(document, document._record, _PREDICTED))
    return document


def forget_earlier_clusters(document: Document) -> None:
    """For a document that gets new clusters: another system's must not be scored in their place."""
    document._names, document._named = [], []
    document._record = {key: value for key, value in document._record.items() if key != _PREDICTED}


def _clusters(document: Document, record: dict[str, Any], key: str) -> list[list[Span]]:
    clusters, words = records.listed(record.get(key, []), key, list, "lists of mentions"), len(document.words)
    for first, last in (mention for cluster in clusters for mention in _pairs(cluster, key)):
        if not 0 <= first <= last < words:
            raise InputError(
                f"{key}: expected a first and last word from 0 to {words - 1}, got [{first}, {last}]"
            )
    return clusters_of(document, ([(a, b + 1) for a, b in cluster] for cluster in clusters))


def _pairs(value: Any, name: str) -> list[list[int]]:
    for pair in records.listed(value, name, list, "pairs of numbers"):
        if len(records.listed(pair, name, int, "two whole numbers")) != 2:
            raise InputError(f"{name}: expected two numbers, got {pair}")
    return value


def _layout(clusters: list[list[Span]]) -> list[list[list[int]]]:
    return [[[span.words[0], span.words[-1]] for span in cluster] for cluster in clusters]


def write(documents: Iterable[Document], scores: bool = False) -> Iterator[str]:
    """Other keys stay. A document with a text also gets half-open character offsets."""
    for number, document in enumerate(documents, 1):
        record: dict[str, Any] = {"doc_key": document.name or f"document-{number}"} | document._record
        record["sentences"] = [sentence.forms for sentence in document.sentences]
        record["clusters"], record["names"] = _layout(document.clusters), document.names
        optional = {
            _GIVEN: _layout(document.given_clusters),
            "paragraphs": document.paragraphs,
            "partial": document.partial,
        }
        record |= {key: value for key, value in optional.items() if value or key in record}
        record.pop(_PREDICTED, None)
        record.pop(SCORES, None)
        if document.text is not None:
            record |= {
                "text": document.text,
                "word_offsets": [[word.start, word.end] for word in document.words],
                "cluster_offsets": [[[span.start, span.end] for span in each] for each in document.clusters],
            }
        if scores:
            record[SCORES] = [
                [probabilities.to_json(x.probability) for x in each] for each in document.clusters
            ]
        yield records.dump(record)

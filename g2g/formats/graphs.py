"""JSON Lines with `tokens`, and optional `nodes`, `input_edges` and `edges`. An edge is [from, to, label]."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from g2g.errors import InputError
from g2g.formats import probabilities, records
from g2g.formats.document import Document, Edge

SCORES = "edge_probabilities"  # one for each of `edges`


def read(lines: Iterable[str], file: str) -> Iterator[Document]:
    return records.read(lines, file, _parse)


def _parse(record: dict[str, Any]) -> Document:
    sentence = records.sentence(records.required(record, "tokens"), "tokens")
    sentence.nodes = records.listed(record.get("nodes") or [], "nodes", str, "strings")
    size = len(sentence.words) + len(sentence.nodes)
    sentence.input_edges = edges_of(record.get("input_edges") or [], "input_edges", size)
    if (edges := record.get("edges")) is not None:
        sentence.edges = edges_of(edges, "edges", size)
        if record.get(SCORES) is not None:
            chances = probabilities.from_json(SCORES, record[SCORES], len(edges), "edges")
            pairs = zip(edges, chances, strict=True)
            scored = (Edge(source, target, label, chance) for (source, target, label), chance in pairs)
            sentence.edges = [*dict.fromkeys(scored)]
    return Document([sentence])


def edges_of(value: Any, name: str, size: int) -> list[Edge]:
    """Checked against a graph of `size` nodes. An edge that is listed twice counts once."""
    for edge in value if isinstance(value, list | tuple) else [value]:
        kinds = [type(part) for part in edge] if isinstance(edge, list | tuple) else []
        if kinds not in ([int, int, str], [int, int, int]) or edge is value:
            raise InputError(
                f"{name}: expected a list of [from, to, label], and found {json.dumps(edge)[:60]}"
            )
        if not (0 <= edge[0] < size and 0 <= edge[1] < size):
            raise InputError(
                f"{name}: {json.dumps(edge)} leaves the {size} tokens and nodes, which count from 0"
            )
    return [*dict.fromkeys(Edge(*edge) for edge in value)]


def write(documents: Iterable[Document], scores: bool = False) -> Iterator[str]:
    """A line for each sentence. Other keys stay."""
    for document in documents:
        named = {"doc_key": document.name} if document.name else {}
        for sentence in document.sentences:
            record = named | document._record | {"tokens": sentence.forms}
            record |= {key: value for key in ("nodes", "input_edges") if (value := getattr(sentence, key))}
            record.pop(SCORES, None)
            if sentence.edges is not None:
                record["edges"] = sentence.edges
                if scores:
                    record[SCORES] = [probabilities.to_json(probability_of(edge)) for edge in sentence.edges]
            yield records.dump(record)


def probability_of(edge: Edge) -> float | None:
    """A caller may have put plain tuples among a sentence's edges."""
    return getattr(edge, "probability", None)

"""JSON Lines with `tokens`, and optional `nodes`, `input_edges` and `edges`. An edge is [from, to, label]."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from g2g.errors import InputError
from g2g.formats import records
from g2g.formats.document import Document, Edge


def read(lines: Iterable[str], file: str) -> Iterator[Document]:
    return records.read(lines, file, _parse)


def _parse(record: dict[str, Any]) -> Document:
    sentence = records.sentence(records.required(record, "tokens"), "tokens")
    sentence.nodes = records.listed(record.get("nodes") or [], "nodes", str, "strings")
    size = len(sentence.words) + len(sentence.nodes)
    sentence.input_edges = edges_of(record.get("input_edges") or [], "input_edges", size)
    sentence.edges = None if record.get("edges") is None else edges_of(record["edges"], "edges", size)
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


def write(documents: Iterable[Document]) -> Iterator[str]:
    """A line for each sentence. Other keys stay."""
    for document in documents:
        named = {"doc_key": document.name} if document.name else {}
        for sentence in document.sentences:
            record = named | document._record | {"tokens": sentence.forms}
            record |= {key: value for key in ("nodes", "input_edges") if (value := getattr(sentence, key))}
            yield records.dump(record if sentence.edges is None else record | {"edges": sentence.edges})

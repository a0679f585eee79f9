"""What each suffix means to each task. A layout is a module with `read` and `write`."""

import re
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType

from g2g.formats import collocations, columns, conllu, graphs, text
from g2g.formats.coref import conll2012, corefud
from g2g.formats.coref import jsonl as coref_jsonl
from g2g.formats.document import Document
from g2g.formats.srl import conll2009, shared_task, universal

Reader = Callable[[Iterable[str], str], Iterator[Document]]
Writer = Callable[[Iterable[Document]], Iterator[str]]

SUFFIXES = ("conllu", "conll", "conll09", "jsonl", "txt")
ALIASES = {"jsonlines": "jsonl", "key": "conll", "response": "conll"}

# A task's first layout is the one for the annotation of raw text.
_LAYOUTS: dict[str, dict[str, ModuleType]] = {
    "parser": {"conllu": conllu, "conll": conllu},
    "transition": {"conllu": conllu, "conll": conllu},
    "collocation": {"conllu": collocations, "conll": collocations},
    "graph": {"jsonl": graphs},
    "coref": {"jsonl": coref_jsonl, "conll": conll2012, "conllu": corefud},
    "srl": {"conll": shared_task, "conllu": universal, "conll09": conll2009},
}


def readers(task: str) -> dict[str, Reader]:
    return {suffix: layout.read for suffix, layout in _LAYOUTS[task].items()} | {"txt": text.read}


def writers(task: str) -> dict[str, Writer]:
    return {suffix: layout.write for suffix, layout in _LAYOUTS[task].items()}


def guess_task(suffix: str, opening: str) -> str:
    """From a file's first lines."""
    rows = [columns.split(line.rstrip()) for line in opening.splitlines() if not line.startswith("#")]
    if suffix == "txt":
        return "parser"
    if suffix == "jsonl":
        return "coref" if re.search(r'"sentences"\s*:', opening) else "graph"
    if "#begin document" in opening or "global.Entity" in opening:
        return "coref"
    if collocations.FIELD in opening:
        return "collocation"
    return "srl" if "(V*" in opening or any(len(row) > 10 for row in rows) else "parser"

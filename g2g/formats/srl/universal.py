"""Universal Propositions: CoNLL-U, then a column of senses and a column for each predicate."""

import itertools
import re
from collections.abc import Iterable, Iterator

from g2g.formats import columns, conllu
from g2g.formats.document import Document, Sentence
from g2g.formats.srl import head_columns

_OWN = 10  # columns of CoNLL-U
_UNANNOTATED = re.compile(r"#\s*propbank\s*=\s*no-up")
_NO_SENSE = "Y"


def read(lines: Iterable[str], file: str) -> Iterator[Document]:
    return (Document([_parse(block, file)]) for block in columns.blocks(columns.numbered(lines)))


def _parse(block: list[columns.Line], file: str) -> Sentence:
    rows = [[line] if line.startswith("#") else line.split("\t") for _, line in block]
    own = [(number, "\t".join(row[:_OWN])) for (number, _), row in zip(block, rows, strict=True)]
    sentence = conllu.parse(own, file)
    assert sentence._source is not None
    places, numbers = map(list, zip(*sentence._source.word_lines, strict=True))
    columns.check_widths([len(rows[place]) for place in places], numbers, file)
    extra = [[cell.strip(" ") for cell in rows[place][_OWN:]] for place in places]
    if extra[0]:
        marked = {word: row[0] for word, row in enumerate(extra) if row[0] not in ("_", "")}
        senses = {word: None if sense == _NO_SENSE else sense for word, sense in marked.items()}
        frames = head_columns.frames_of(sentence, senses, [row[1:] for row in extra])
        if frames or not any(_UNANNOTATED.fullmatch(line) for _, line in block):
            sentence.frames = frames
    return sentence


def write(documents: Iterable[Document]) -> Iterator[str]:
    numbers = itertools.count(1)
    for document in documents:
        for sentence in (each for each in document.sentences if each.words):
            lines = conllu.lines_of(sentence, document.text, next(numbers))
            if sentence.frames is not None:
                senses = {frame.head: frame.sense or _NO_SENSE for frame in sentence.frames}
                rows = (
                    [senses.get(word, "_"), *row]
                    for word, row in enumerate(head_columns.cells_of(sentence, "V"))
                )
                for place, line in enumerate(lines):
                    if not line.startswith("#"):
                        lines[place] = "\t".join(
                            [line, *(next(rows) if conllu.is_word(line) else "_" * (1 + len(senses)))]
                        )
            yield "\n".join(lines) + "\n\n"

"""Universal Propositions: CoNLL-U, then a column of senses and a column for each predicate."""

import re
from collections.abc import Iterable, Iterator

from g2g.formats import columns, conllu
from g2g.formats.document import Document, Sentence
from g2g.formats.srl import head_columns

_STANDARD = 10  # columns of CoNLL-U
_UNANNOTATED = re.compile(r"#\s*propbank\s*=\s*no-up")
_NO_SENSE = "Y"


def read(lines: Iterable[str], file: str) -> Iterator[Document]:
    return (Document([_parse(block, file)]) for block in columns.blocks(columns.numbered(lines)))


def _parse(block: list[columns.Line], file: str) -> Sentence:
    rows = [[line] if line.startswith("#") else line.split("\t") for _, line in block]
    standard = [(number, "\t".join(row[:_STANDARD])) for (number, _), row in zip(block, rows, strict=True)]
    sentence = conllu.parse(standard, file)
    places = sentence.source.places
    columns.check_widths([len(rows[at]) for at in places], [block[at][0] for at in places], file)
    extra = [[cell.strip(" ") for cell in rows[place][_STANDARD:]] for place in places]
    if extra[0]:
        marked = {word: row[0] for word, row in enumerate(extra) if row[0] not in ("_", "")}
        senses = {word: None if sense == _NO_SENSE else sense for word, sense in marked.items()}
        frames = head_columns.frames_of(sentence, senses, [row[1:] for row in extra])
        if frames or not any(_UNANNOTATED.fullmatch(line) for _, line in block):
            sentence.frames = frames
    return sentence


def write(documents: Iterable[Document]) -> Iterator[str]:
    for sentence, lines in conllu.sentence_lines(documents):
        if sentence.frames is not None:
            senses = {frame.head: frame.sense or _NO_SENSE for frame in sentence.frames}
            roles = head_columns.cells_of(sentence, "V")
            rows = ([senses.get(word, "_"), *row] for word, row in enumerate(roles))
            for place, line in enumerate(lines):
                if not line.startswith("#"):
                    cells = next(rows) if conllu.is_word(line) else ["_"] * (1 + len(senses))
                    lines[place] = "\t".join([line, *cells])
        yield "\n".join(lines) + "\n\n"

"""Universal Propositions: CoNLL-U, then a column of senses and a column for each predicate."""

import dataclasses
import re
from collections.abc import Iterable, Iterator

from g2g.formats import columns, conllu, probabilities
from g2g.formats.document import Document, Frame, Sentence, argument_of
from g2g.formats.srl import head_columns

SCORES = "RoleProb="  # on an argument, by the ID of each of its predicates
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
            by_word = conllu.read_misc(sentence, SCORES, probabilities.from_keyed_text)
            sentence.frames = [_with_scores(frame, by_word) for frame in frames] if by_word else frames
    return sentence


def _with_scores(frame: Frame, by_word: dict[int, dict[int, float]]) -> Frame:
    arguments = (
        argument_of(span, span.role, by_word.get(span.words.start, {}).get(frame.head + 1))
        for span in frame.arguments
    )
    return dataclasses.replace(frame, arguments=tuple(arguments))


def write(documents: Iterable[Document], scores: bool = False) -> Iterator[str]:
    for sentence, lines in conllu.sentence_lines(documents):
        by_word: list[dict[int, float | None]] = [{} for _ in sentence.words]
        for frame in (sentence.frames or ()) if scores else ():
            for argument in frame.arguments:
                by_word[argument.words.start][frame.head + 1] = argument.probability
        lines = conllu.with_field(lines, SCORES, [probabilities.to_keyed_field(SCORES, x) for x in by_word])
        if sentence.frames is not None:
            senses = {frame.head: frame.sense or _NO_SENSE for frame in sentence.frames}
            roles = head_columns.cells_of(sentence, "V")
            rows = ([senses.get(word, "_"), *row] for word, row in enumerate(roles))
            for place, line in enumerate(lines):
                if not line.startswith("#"):
                    cells = next(rows) if conllu.is_word(line) else ["_"] * (1 + len(senses))
                    lines[place] = "\t".join([line, *cells])
        yield "\n".join(lines) + "\n\n"

"""PropBank's bracket columns, one for each predicate, in three layouts:

CoNLL-2005   [word], ..., [sense number], lemma, brackets
PropBank     document, sentence, index, word, tag, parse, lemma, sense, brackets
CoNLL-2012   document, part, index, word, tag, parse, lemma, sense number, 3 more, brackets, coreference
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from g2g.formats import columns
from g2g.formats.document import Argument, Frame, Sentence, Source, Word, argument_of, error_at, span_of
from g2g.formats.srl.head_columns import check_count

LAYOUT = "brackets"
_COMMENT = re.compile(r"#\s*(begin|end) document")  # "#" is also a word.
_CELL = re.compile(r"((?:\([^()*]+)*)\*((?:[^()*]*\))*)")


class _Places(NamedTuple):
    word: int
    lemma: int
    sense: int | None
    is_numbered: bool  # whether the sense column has only what follows the lemma
    brackets: slice


def _places(rows: list[list[str]]) -> _Places | None:
    width = len(rows[0])

    def is_brackets(column: int) -> bool:
        return 2 * sum("*" in row[column] for row in rows) >= len(rows)

    if width >= 8 and rows[0][1].isdecimal() and rows[0][2].isdecimal():
        if width >= 12 and not is_brackets(8):
            return _Places(3, 6, 7, True, slice(11, width - 1))
        return _Places(3, 6, 7, False, slice(8, width))
    lemma = next((column for column in reversed(range(width)) if not is_brackets(column)), None)
    if lemma is None:
        return None
    has_senses = lemma > 1 and all(row[lemma - 1] == "-" or row[lemma - 1].isdecimal() for row in rows)
    return _Places(0, lemma, lemma - 1 if has_senses else None, True, slice(lemma + 1, width))


def parse(block: list[columns.Line], file: str) -> Sentence:
    lines = [(place, number) for place, (number, line) in enumerate(block) if not _COMMENT.match(line)]
    sentence = Sentence([], _source=Source(file, [line for _, line in block], lines, layout=LAYOUT))
    if not lines:
        return sentence
    rows = columns.table([block[place] for place, _ in lines], file)
    if (at := _places(rows)) is None:
        raise error_at(sentence, 0, "expected a word, a lemma or -, and then PropBank's bracket columns")
    sentence.words = [
        Word(row[at.word], lemma=None if row[at.lemma] == "-" else row[at.lemma]) for row in rows
    ]
    heads = [word for word, row in enumerate(rows) if _is_predicate(row, at)]
    cells = [*zip(*(row[at.brackets] for row in rows), strict=True)]
    if not heads and {cell for column in cells for cell in column} <= {"*"}:
        cells = []
    check_count(sentence, len(heads), len(cells))
    sentence.frames = []
    for head, column in zip(heads, cells or [()] * len(heads), strict=True):
        spans = sorted(_spans(sentence, column), key=lambda span: span.words.start)
        verb = next(
            (each.words for each in spans if each.role == "V" and head in each.words), range(head, head + 1)
        )
        predicate = span_of(sentence.words, verb.start, verb.stop)
        arguments = tuple(each for each in spans if each.role != "V")
        sentence.frames.append(Frame(head, predicate, _sense(rows[head], at), arguments))
    return sentence


def _is_predicate(row: list[str], at: _Places) -> bool:
    """CoNLL-2012 also gives the lemmas of other words."""
    return row[at.sense if at.word and at.sense else at.lemma] != "-"


def _sense(row: list[str], at: _Places) -> str | None:
    if at.sense is None or row[at.sense] in ("-", "XX"):
        return None
    return f"{row[at.lemma]}.{row[at.sense]}" if at.is_numbered else row[at.sense]


def _spans(sentence: Sentence, column: Sequence[str]) -> Iterator[Argument]:
    unclosed: list[tuple[str, int]] = []
    for word, cell in enumerate(column):
        if not (match := _CELL.fullmatch(cell)):
            raise error_at(sentence, word, f"expected a bracket such as (ARG0*, * or *), got {cell!r}")
        unclosed += [(role, word) for role in match[1].split("(")[1:]]
        for _ in range(match[2].count(")")):
            if not unclosed:
                raise error_at(sentence, word, "an argument ends here, but none is open")
            role, first = unclosed.pop()
            yield argument_of(span_of(sentence.words, first, word + 1), role)
    for role, first in unclosed:
        raise error_at(sentence, first, f"the argument {role} begins here and never ends")


def text_of(sentence: Sentence, document: int, number: int) -> str:
    """A sentence from another format is written in PropBank's layout."""
    if (source := sentence._source) and source.layout == LAYOUT:
        lines, places = list(source.lines), [place for place, _ in source.word_lines]
    else:
        places = list(range(len(sentence.words)))
        lines = [f"{document}\t{number}\t{at}\t{columns.form_of(sentence, at)}\t-\t*\t-\t-" for at in places]
    if not places:
        return "".join(f"{line}\n" for line in lines)
    rows = [columns.split(lines[place]) for place in places]
    at, frames = _places(rows), {frame.head: frame for frame in sentence.frames or ()}
    assert at is not None
    cells = [_cells(sentence, frames[head]) for head in sorted(frames)]
    for word, (place, row) in enumerate(zip(places, rows, strict=True)):
        if word in frames or _is_predicate(row, at):
            _mark(row, at, frames.get(word), sentence.words[word])
        row[at.brackets] = [column[word] for column in cells]
        lines[place] = ("\t" if "\t" in lines[place] else " ").join(row)
    return "\n".join(lines) + "\n\n"


def _mark(row: list[str], at: _Places, frame: Frame | None, word: Word) -> None:
    lemma = sense = "-"
    if frame is not None:
        own, _, number = (frame.sense or "XX").rpartition(".")
        lemma = (
            row[at.lemma]
            if row[at.lemma] != "-"
            else own or word.lemma or word.form.lower().strip("-*") or "_"
        )
        is_number_fit = at.word or number.isdecimal()  # CoNLL-2005 has digits alone.
        sense = (number if is_number_fit else "-") if at.is_numbered else frame.sense or "XX"
    row[at.lemma] = lemma
    if at.sense is not None:
        row[at.sense] = sense


def _cells(sentence: Sentence, frame: Frame) -> list[str]:
    cells = ["*"] * len(sentence.words)
    spans = [("V", frame.predicate.words), *((each.role, each.words) for each in frame.arguments)]
    for role, words in sorted(spans, key=lambda span: len(span[1])):  # inner brackets first
        cells[words[0]] = f"({role}{cells[words[0]]}"
        cells[words[-1]] += ")"
    return cells

"""CoNLL-2012: the word in the fourth column and coreference in the last. Writing changes only the last."""

import re
from collections.abc import Iterable, Iterator

from g2g.errors import InputError
from g2g.formats import columns
from g2g.formats.coref.brackets import Brackets, clusters_of, marks
from g2g.formats.document import Document, Sentence, Word

LAYOUT, _WORD = "conll2012", 3
_BEGIN, _END = re.compile(r"#\s*begin document\s*(.*)"), re.compile(r"#\s*end document")
_BRACKET = r"\(([0-9]+)(\)?)|([0-9]+)\)"
_BRACKETS = re.compile(r"(?:(?:\([0-9]++\)?+|[0-9]++\))\|?)+")
_NAME_AND_PART = re.compile(r"\((.*)\);\s*part\s+(\S+)")


def read(lines: Iterable[str], file: str) -> Iterator[Document]:
    name, begun, body = None, 0, list[tuple[int, str]]()
    for number, line in columns.numbered(lines):
        if begin := _BEGIN.match(line):
            if name is not None:
                raise InputError(
                    f"{file}:{number}: a document begins, but the one above has no #end document"
                )
            name, begun = begin[1], number
        elif name is None:
            if line and not line.startswith("#"):
                raise InputError(f"{file}:{number}: expected #begin document, as CoNLL-2012 has")
        elif _END.match(line):
            yield _parse(body, file, name)
            name, body = None, []
        else:
            body.append((number, line))
    if name is not None:
        raise InputError(f"{file}:{begun}: this document has no #end document; is the file cut short?")


def _parse(body: list[tuple[int, str]], file: str, name: str) -> Document:
    document, brackets, count = Document([], name=name), Brackets(file), 0
    # An empty last column leaves no trace, so a "_" is that column only where brackets stand in it too.
    rows = (columns.split(line) for _, line in body if line.endswith(")"))
    widths = {len(row) for row in rows if _BRACKETS.fullmatch(row[-1])}
    for block in columns.blocks(body):
        words, places, kept = list[Word](), list[int](), list[columns.Line]()
        for number, line in block:
            if not line.startswith("#"):
                if len(row := columns.split(line)) < 2:
                    raise InputError(f"{file}:{number}: expected the columns of CoNLL-2012, got one column")
                is_short = len(row) <= _WORD  # as scorers' own files are; the word then comes last but one
                if is_short or (len(row) > _WORD + 1 and (row[-1] not in ("_", "*") or len(row) in widths)):
                    _read_brackets(row[-1], brackets, count, number)
                    line = line.removesuffix(row[-1])
                else:
                    line += "\t" if "\t" in line else " "
                places.append(len(kept))
                words.append(Word(row[-2 if is_short else _WORD]))
                count += 1
            kept.append((number, line))  # A word's line is kept up to its last column.
        if words:
            document.sentences.append(columns.sentence_from(words, file, LAYOUT, kept, places))
    document.clusters = clusters_of(document, brackets.finish().values())
    return document


def _read_brackets(cell: str, brackets: Brackets, word: int, line: int) -> None:
    if cell not in ("-", "_", "*") and not _BRACKETS.fullmatch(cell):
        expected = "coreference in the last column, such as (3, 3), (3)|(4 or -"
        raise InputError(f"{brackets.file}:{line}: expected {expected}, got {cell!r}")
    for opened, closes, closed in re.findall(_BRACKET, cell):
        if opened:
            brackets.open(opened, word, line)
        if closes or closed:
            brackets.close(opened or closed, word + 1, line)


def write(documents: Iterable[Document]) -> Iterator[str]:
    for number, document in enumerate(documents, 1):
        name = " ".join((document.name or f"document-{number}").splitlines())
        is_own = any(sentence.source.layout == LAYOUT for sentence in document.sentences)
        heading = name if is_own or _NAME_AND_PART.fullmatch(name) else f"({name}); part 000"
        yield f"#begin document {heading}\n"
        cells, count = marks(document.clusters, str, lambda _: ""), 0
        for sentence in filter(lambda each: each.words, document.sentences):
            source = sentence.kept(LAYOUT)
            lines = source.word_lines if source else _new_lines(sentence, heading)
            lines = [line + "|".join(cells.get(word, "-")) for word, line in enumerate(lines, count)]
            count += len(lines)
            yield "\n".join(source.rewritten(lines) if source else lines) + "\n\n"
        yield "#end document\n"


def _new_lines(sentence: Sentence, heading: str) -> list[str]:
    """Without their last column."""
    name, part = match.groups() if (match := _NAME_AND_PART.fullmatch(heading)) else (heading, "0")
    opening = ["_".join(name.lstrip("#").split()) or "-", part.lstrip("0") or "0"]
    unused = ["-", "*", "-", "-", "-", "-", "*", ""]
    return [
        "\t".join([*opening, str(index), columns.form_of(sentence, index), *unused])
        for index in range(len(sentence.words))
    ]

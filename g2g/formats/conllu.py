"""CoNLL-U, streamed and lossless: a sentence keeps its lines, and writing changes only HEAD and DEPREL."""

import itertools
import re
from collections.abc import Iterable, Iterator

from g2g.errors import InputError
from g2g.formats.columns import Line, blocks, form_of, numbered
from g2g.formats.document import Document, Multiword, Sentence, Source, Word, nonempty_sentences

_COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
_HEAD, _DEPREL, _MISC = 6, 7, 9
_RANGE_OR_EMPTY_NODE = re.compile(r"([0-9]+)([-.])([0-9]+)")


def read(lines: Iterable[str], file: str) -> Iterator[Document]:
    """One document for each sentence, so that a corpus is never held whole."""
    return (Document([parse(block, file)]) for block in blocks(numbered(lines)))


def parse(block: list[Line], file: str) -> Sentence:
    words: list[Word] = []
    source = Source(file, [line for _, line in block], [])
    in_comments, range_line = True, 0
    for index, (number, line) in enumerate(block):
        try:
            if line.startswith("#"):
                if not in_comments:
                    raise InputError("a comment stands inside a sentence; is a blank line missing above it?")
                continue
            in_comments, columns = False, _split(line)
            if columns[0] == str(len(words) + 1):
                words.append(_word(columns))
                source.word_lines.append((index, number))
            elif multiword := _multiword(columns, len(words), source.multiwords):
                source.multiwords.append(multiword)
                range_line = number
        except ValueError as error:
            raise InputError(f"{file}:{number}: {error}") from None
    if source.multiwords and source.multiwords[-1].stop > len(words):
        raise InputError(f"{file}:{range_line}: this multiword token lacks word {len(words) + 1}")
    if not words:
        raise InputError(f"{file}:{block[0][0]}: this sentence has no words")
    check_heads(words, source)
    return Sentence(words, _source=source)


def check_heads(words: list[Word], source: Source) -> None:
    for word, (_, number) in zip(words, source.word_lines, strict=True):
        if (word.head or 0) > len(words):
            raise InputError(
                f"{source.file}:{number}: expected a HEAD from 0 to {len(words)}, got {word.head}"
            )


def _split(line: str) -> list[str]:
    columns = line.split("\t")
    if len(columns) != len(_COLUMNS):
        raise InputError(f"expected the {len(_COLUMNS)} tab-separated columns of CoNLL-U, got {len(columns)}")
    if "" in columns:
        raise InputError(f"{_COLUMNS[columns.index('')]} is empty; CoNLL-U writes _ for no value")
    if " " in line:
        for name, value in zip(_COLUMNS, columns, strict=True):
            if value != value.strip(" "):
                raise InputError(f"{name} begins or ends with a space: {value!r}")
    return columns


def _word(columns: list[str]) -> Word:
    lemma, upos, head, deprel = (None if columns[i] == "_" else columns[i] for i in (2, 3, _HEAD, _DEPREL))
    if head is not None and not head.isdecimal():
        raise InputError(f"expected a number or _ as HEAD, got {head!r}")
    return Word(columns[1], head=None if head is None else int(head), deprel=deprel, upos=upos, lemma=lemma)


def _multiword(columns: list[str], words_so_far: int, earlier: list[Multiword]) -> Multiword | None:
    """For a line that is not the next word. None if it is an empty node."""
    match = _RANGE_OR_EMPTY_NODE.fullmatch(columns[0])
    if match and match[2] == "." and int(match[1]) == words_so_far:
        return None
    if not match or match[2] == "." or not words_so_far + 1 == int(match[1]) < int(match[3]):
        raise InputError(f"expected word {words_so_far + 1}, got the ID {columns[0]!r}")
    if earlier and earlier[-1].stop > words_so_far:
        raise InputError(f"the multiword token {columns[0]} overlaps the one before it")
    return Multiword(words_so_far, int(match[3]), columns[1])


def write(documents: Iterable[Document]) -> Iterator[str]:
    """The text of each sentence, with its closing blank line."""
    numbers = itertools.count(1)
    for document in documents:
        for sentence in nonempty_sentences([document]):
            yield "\n".join(lines_of(sentence, document.text, next(numbers))) + "\n\n"


def lines_of(sentence: Sentence, text: str | None, number: int) -> list[str]:
    source = sentence._source
    if source and source.layout == "conllu":
        return _updated_lines(sentence, source)
    return _new_lines(sentence, text, number)


def is_word(line: str) -> bool:
    return line.partition("\t")[0].isdecimal()


def misc_values(line: str, field: str) -> list[str]:
    """Of a node's MISC fields that begin with `field`, such as "Entity="."""
    return [each.removeprefix(field) for each in line.split("\t")[_MISC].split("|") if each.startswith(field)]


def with_misc(line: str, removed: tuple[str, ...], added: list[str]) -> str:
    """A node's line without the MISC fields that begin with one of `removed`, and with `added`."""
    columns = line.split("\t")
    kept = [field for field in columns[_MISC].split("|") if field != "_" and not field.startswith(removed)]
    columns[_MISC] = "|".join(added + kept) or "_"
    return "\t".join(columns)


def _arc(word: Word) -> list[str]:
    return ["_" if word.head is None else str(word.head), word.deprel or "_"]


def _updated_lines(sentence: Sentence, source: Source) -> list[str]:
    lines = list(source.lines)
    for word, (index, _) in zip(sentence.words, source.word_lines, strict=True):
        columns = lines[index].split("\t")
        columns[_HEAD : _DEPREL + 1] = _arc(word)
        lines[index] = "\t".join(columns)
    return lines


def _new_lines(sentence: Sentence, text: str | None, count: int) -> list[str]:
    words, lines, shown = sentence.words, [], ""
    for number, word in enumerate(words, 1):
        is_joined = text is not None and number < len(words) and words[number].start == word.end
        misc = ["SpaceAfter=No"] * is_joined + [f"TokenRange={word.start}:{word.end}"] * (text is not None)
        columns = [
            str(number),
            form_of(sentence, number - 1),
            word.lemma or "_",
            word.upos or "_",
            "_",
            "_",
            *_arc(word),
            "_",
        ]
        lines.append("\t".join([*columns, "|".join(misc) or "_"]))
        shown += word.form + " " * (not is_joined)
    return [f"# sent_id = {count}", f"# text = {shown.rstrip(' ')}", *lines]

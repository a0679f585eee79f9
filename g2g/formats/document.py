"""The one document type of all tasks and formats."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple


@dataclass(slots=True)
class Word:
    form: str
    start: int | None = None  # characters in the document's text, half-open; None if it has no text
    end: int | None = None
    head: int | None = None  # as in CoNLL-U: words count from 1, and 0 is the root
    deprel: str | None = None
    upos: str | None = None


@dataclass(frozen=True, slots=True)
class Tree:
    heads: tuple[int, ...]
    deprels: tuple[str, ...]

    def changed_from(self, other: "Tree") -> list[int]:
        """The indices of the words whose head or relation differs."""
        fields = zip(self.heads, self.deprels, other.heads, other.deprels, strict=True)
        return [index for index, arcs in enumerate(fields) if arcs[:2] != arcs[2:]]


class Multiword(NamedTuple):
    """One token of the text that stands for the words [start, stop)."""

    start: int
    stop: int
    form: str


@dataclass(frozen=True)
class Source:
    """A sentence as its file had it, so that writing it back loses nothing and errors can point at it."""

    file: str
    lines: list[str]
    word_lines: list[tuple[int, int]]  # for each word: its index in `lines`, and its line number in the file
    multiwords: list[Multiword]


@dataclass
class Sentence:
    words: list[Word]
    history: list[Tree] = field(default_factory=list, repr=False)  # a parser's start, if any, and each pass
    _source: Source | None = field(default=None, repr=False, compare=False)


@dataclass
class Document:
    sentences: list[Sentence]
    text: str | None = None


def sentences_of(documents: Iterable[Document]) -> Iterator[Sentence]:
    return (sentence for document in documents for sentence in document.sentences)


def copy_document(document: Document) -> Document:
    def copy(w: Word) -> Word:
        return Word(w.form, w.start, w.end, w.head, w.deprel, w.upos)

    sentences = [
        replace(s, words=[copy(w) for w in s.words], history=[*s.history]) for s in document.sentences
    ]
    return replace(document, sentences=sentences)


def error_at(sentence: Sentence, word: int, cause: str) -> ValueError:
    if source := sentence._source:
        return ValueError(f"{source.file}:{source.word_lines[word][1]}: {cause}")
    opening = " ".join(each.form for each in sentence.words[:6])
    return ValueError(f"word {word + 1} of the sentence that begins {opening!r}: {cause}")

"""The one document type of all tasks and formats."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from g2g.errors import InputError


@dataclass(slots=True)
class Word:
    form: str
    start: int | None = None  # characters in the document's text, half-open; None if it has no text
    end: int | None = None
    head: int | None = None  # as in CoNLL-U: words count from 1, and 0 is the root
    deprel: str | None = None
    upos: str | None = None
    lemma: str | None = None


@dataclass(frozen=True, slots=True)
class Span:
    words: range  # from 0: of the document's words in a cluster, and of the sentence's elsewhere
    text: str
    start: int | None = None  # characters, as for a word
    end: int | None = None


@dataclass(frozen=True, slots=True)
class Argument(Span):
    role: str = ""


@dataclass(frozen=True, slots=True)
class Frame:
    head: int  # the predicate's word, from 0
    predicate: Span  # with its particle, if the file has one
    sense: str | None = None  # such as "come.03"
    arguments: tuple[Argument, ...] = ()


@dataclass(frozen=True, slots=True)
class Collocation:
    function: str  # such as "Magn"
    base: Span | None  # A model may find one of the two alone.
    collocate: Span | None


class Edge(NamedTuple):
    source: int  # the query side; words count from 0, and extra nodes follow them
    target: int
    label: str | int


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
    multiwords: list[Multiword] = field(default_factory=list)
    layout: str = "conllu"  # Only this layout's writer can use the lines.


@dataclass
class Sentence:
    words: list[Word]
    history: list[Any] = field(
        default_factory=list, repr=False
    )  # a start, if any, and each pass's tree or edges
    frames: list[Frame] | None = None  # None if it is not known which words are predicates
    collocations: list[Collocation] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)  # of a graph, beyond its words
    input_edges: list[Edge] = field(default_factory=list)
    edges: list[Edge] | None = None
    _source: Source | None = field(default=None, repr=False, compare=False)


@dataclass
class Document:
    sentences: list[Sentence]
    text: str | None = None
    clusters: list[list[Span]] = field(default_factory=list)  # each entity's mentions
    name: str | None = None
    history: list[list[list[Span]]] = field(default_factory=list, repr=False)  # the clusters after each pass
    _record: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)  # as JSON Lines had it
    paragraphs: list[int] = field(default_factory=list, repr=False)  # the sentences that begin one, if known

    @property
    def words(self) -> list[Word]:
        return [word for sentence in self.sentences for word in sentence.words]


def span_of(words: Sequence[Word], first: int, stop: int, text: str | None = None) -> Span:
    start, end = words[first].start, words[stop - 1].end
    if text is None or start is None:
        return Span(range(first, stop), " ".join(word.form for word in words[first:stop]), start, end)
    return Span(range(first, stop), text[start:end], start, end)


def argument_of(span: Span, role: str) -> Argument:
    return Argument(span.words, span.text, span.start, span.end, role)


def sentences_of(documents: Iterable[Document]) -> Iterator[Sentence]:
    return (sentence for document in documents for sentence in document.sentences)


def nonempty_sentences(documents: Iterable[Document]) -> list[Sentence]:
    return [sentence for sentence in sentences_of(documents) if sentence.words]


def copy_document(document: Document) -> Document:
    def copy_word(w: Word) -> Word:
        return Word(w.form, w.start, w.end, w.head, w.deprel, w.upos, w.lemma)

    def copy_sentence(sentence: Sentence) -> Sentence:
        lists: dict[str, Any] = {
            name: [*value] for name, value in vars(sentence).items() if isinstance(value, list)
        }
        lists["words"] = [copy_word(word) for word in sentence.words]
        return replace(sentence, **lists)

    sentences = [copy_sentence(sentence) for sentence in document.sentences]
    clusters = [[*cluster] for cluster in document.clusters]
    history, paragraphs = [*document.history], [*document.paragraphs]
    return replace(document, sentences=sentences, clusters=clusters, history=history, paragraphs=paragraphs)


def error_at(sentence: Sentence, word: int, cause: str) -> InputError:
    if source := sentence._source:
        return InputError(f"{source.file}:{source.word_lines[word][1]}: {cause}")
    opening = " ".join(each.form for each in sentence.words[:6])
    return InputError(f"word {word + 1} of the sentence that begins {opening!r}: {cause}")

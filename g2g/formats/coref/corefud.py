"""CorefUD: CoNLL-U with brackets in MISC as `Entity=`, and `# newdoc` between documents."""

import functools
import itertools
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from g2g.errors import InputError
from g2g.formats import conllu, probabilities
from g2g.formats.coref.brackets import Brackets, clusters_of, marks, with_probabilities
from g2g.formats.document import Document, Sentence, Span, sentences_of

SCORES = "LinkProb="  # on a mention's first word, by its number of words
_BRACKET = re.compile(r"\(([^()-]+)[^()]*(\)?)|([^()]+)\)")
_NEWPAR = re.compile(r"#\s*newpar\b")
_PART = re.compile(r"(.*)\[([0-9]+)/[0-9]+\]")
_DECLARATION = "# global.Entity = eid-etype-head-other"
_ABOUT_ENTITIES = ("Entity=", "Bridge=", "SplitAnte=", SCORES)


def read(lines: Iterable[str], file: str) -> Iterator[Document]:
    document, changed = Document([]), Counter[str]()
    for sentence in sentences_of(conllu.read(lines, file)):
        if newdoc := next(filter(None, map(conllu.NEWDOC.fullmatch, sentence.source.lines)), None):
            if document.sentences:
                yield _with_clusters(document, file, changed)
            document = Document([], name=newdoc[1])
        if any(map(_NEWPAR.match, sentence.source.lines)):
            document.paragraphs.append(len(document.sentences))
        document.sentences.append(sentence)
    if document.sentences:
        yield _with_clusters(document, file, changed)
    for what, count in (+changed).items():
        warnings.warn(f"{file}: {count} {what}", stacklevel=1)


def _with_clusters(document: Document, file: str, changed: Counter[str]) -> Document:
    brackets, count, scores = Brackets(file), 0, dict[range, float]()
    for sentence in document.sentences:
        for word, by_size in conllu.read_misc(sentence, SCORES, probabilities.from_keyed_text).items():
            scores |= {range(count + word, count + word + size): own for size, own in by_size.items()}
        for number, line in sentence.source.block:
            first, count = count, count + conllu.is_word(line)  # An empty node covers no word.
            if "Entity=" in line and not line.startswith("#"):
                _read_brackets(conllu.misc_values(line, "Entity="), brackets, first, count, number)
    clusters = clusters_of(document, _whole_mentions(brackets.finish(), changed))
    document.clusters = with_probabilities(clusters, scores)
    return document


def _read_brackets(values: list[str], brackets: Brackets, first: int, stop: int, line: int) -> None:
    for value in values:
        if _BRACKET.sub("", value):
            expected = "brackets such as (e3-person, e3) or (e3)"
            raise InputError(f"{brackets.file}:{line}: expected {expected} as Entity, got {value!r}")
        for opened, closes, closed in _BRACKET.findall(value):
            if opened:
                brackets.open(opened, first, line)
            if closes or closed:
                brackets.close(opened or closed, stop, line)


def _whole_mentions(
    entities: dict[str, list[tuple[int, int]]], changed: Counter[str]
) -> Iterator[list[tuple[int, int]]]:
    """A span is a range of words, which CorefUD's discontinuous mentions and zeros are not."""
    whole, parts = defaultdict[str, list[tuple[int, int]]](list), []
    for entity, ranges in entities.items():
        if part := _PART.fullmatch(entity):
            parts += [(part[1], ends, part[2] == "1") for ends in ranges]
        else:
            whole[entity] += ranges
    for index, (entity, (first, stop), is_first) in enumerate(ordered := sorted(parts)):
        if is_first or not index or ordered[index - 1][0] != entity:
            whole[entity].append((first, stop))
            changed["discontinuous mentions are read with their gaps filled"] += 1
        else:
            whole[entity][-1] = (whole[entity][-1][0], stop)
    for ranges in whole.values():
        changed["mentions of empty nodes alone are left out"] += sum(a == b for a, b in ranges)
        yield [(first, stop) for first, stop in ranges if first < stop]


def write(documents: Iterable[Document], scores: bool = False) -> Iterator[str]:
    """Entity replaces the file's own, and Bridge and SplitAnte, which name its entities, go with it."""
    sentence_numbers, entities = itertools.count(1), 0
    for number, document in enumerate(documents, 1):
        if not document.words:
            warnings.warn(f"CoNLL-U cannot hold the empty document {document.name or number}", stacklevel=1)
        names = [f"e{entities + index}" for index, _ in enumerate(document.clusters, 1)]  # unique in the file
        fields = functools.partial(_fields, _heads(document.sentences))
        cells, words = marks(document.clusters, names.__getitem__, fields), itertools.count()
        entities += len(names)
        by_word = defaultdict[int, dict[int, float | None]](dict)
        for span in itertools.chain.from_iterable(document.clusters if scores else ()):
            by_word[span.words.start][len(span.words)] = span.probability
        openers = {id(document.sentences[start]) for start in document.paragraphs}
        for index, sentence in enumerate(each for each in document.sentences if each.words):
            lines = conllu.lines_of(sentence, document.text, next(sentence_numbers))
            lines = [line for line in lines if not re.match(r"#\s*global\.Entity", line)]
            if id(sentence) in openers and not any(map(_NEWPAR.match, lines)):
                lines.insert(0, "# newpar")
            if index == 0:
                if not any(map(conllu.NEWDOC.fullmatch, lines)):
                    name = " ".join((document.name or f"document-{number}").splitlines())
                    lines.insert(0, f"# newdoc id = {name}")
                newdoc = next(place for place, line in enumerate(lines) if conllu.NEWDOC.fullmatch(line))
                lines.insert(newdoc + 1, _DECLARATION)
            for place, line in enumerate(lines):
                if not line.startswith("#"):
                    word = next(words) if conllu.is_word(line) else -1
                    entity = [f"Entity={''.join(own)}"] if (own := cells.get(word)) else []
                    entity += probabilities.to_keyed_field(SCORES, by_word.get(word, {}))
                    lines[place] = conllu.with_misc(line, _ABOUT_ENTITIES, entity)
            yield "\n".join(lines) + "\n\n"


def _heads(sentences: Sequence[Sentence]) -> list[int | None]:
    """Numbered through the document; -1 for a root, and None with no tree."""
    heads: list[int | None] = []
    for sentence in sentences:
        first = len(heads)
        places = {None: None, 0: -1} | {
            number: first + number - 1 for number in range(1, len(sentence.words) + 1)
        }
        heads += [places.get(word.head) for word in sentence.words]
    return heads


def _fields(heads: list[int | None], span: Span) -> str:
    """No type, and the head's place: by the tree, the first word whose own head is outside the mention."""
    if span.head is not None and any(heads[word] is None for word in span.words):
        return f"--{span.words.index(span.head) + 1}"
    places = (place for place, word in enumerate(span.words, 1) if heads[word] not in span.words)
    return f"--{next(places, 1)}"

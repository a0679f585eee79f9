"""Spans highlighted in the text: mentions, arguments and collocations."""

import html
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from g2g.formats.document import Sentence, Word
from g2g.show.page import by_sentence

_GOLDEN_ANGLE = 137.5  # Neighbouring numbers get hues that are far apart.


class Mark(NamedTuple):
    words: range
    label: str
    colour: int | None
    entity: int | None = None  # for a script to follow


def _frames(sentence: Sentence) -> str:
    lines = []
    for frame in sentence.frames or ():
        marks = [Mark(frame.predicate.words, "V", None), *(_named(x.words, x.role) for x in frame.arguments)]
        lines.append(_line(frame.sense or frame.predicate.text, sentence, marks))
    return "".join(lines)


def _collocations(sentence: Sentence) -> str:
    lines = []
    for found in sentence.collocations:
        parts = {"base": found.base, "collocate": found.collocate}
        marks = [_named(span.words, name) for name, span in parts.items() if span]
        lines.append(_line(found.function, sentence, marks))
    return "".join(lines)


def _named(words: range, label: str) -> Mark:
    return Mark(words, label, zlib.crc32(label.encode()) % 1000)


def _line(title: str, sentence: Sentence, marks: list[Mark]) -> str:
    return f"<p><small>{html.escape(title)}</small> <bdi>{''.join(marked([sentence], marks))}</bdi></p>"


def marked(sentences: Sequence[Sentence], marks: Iterable[Mark], text: str | None = None) -> Iterator[str]:
    """Each sentence's HTML. A mark that crosses another, or a sentence's end, is drawn in parts."""
    beginning, stack, index = defaultdict[int, list[Mark]](list), list[Mark](), 0
    for mark in sorted(marks, key=lambda mark: -len(mark.words)):
        beginning[mark.words.start].append(mark)
    interrupted: list[Mark] = []
    for words in (sentence.words for sentence in sentences if sentence.words):
        parts = []
        for before, word in zip([None, *words], words, strict=False):
            opened = interrupted + beginning[index]
            parts += [_gap(before, word, text), *map(_opening, opened), html.escape(word.form)]
            stack, interrupted, index = stack + opened, [], index + 1
            while stack and (word is words[-1] or any(mark.words.stop == index for mark in stack)):
                if (mark := stack.pop()).words.stop > index:
                    interrupted.insert(0, mark)
                parts.append(f"<sub>{html.escape(mark.label)}</sub></mark>" if mark.label else "</mark>")
        yield "".join(parts)


def _gap(before: Word | None, word: Word, text: str | None) -> str:
    return "" if before is None or (text is not None and before.end == word.start) else " "


def _opening(mark: Mark) -> str:
    if mark.colour is None:
        return "<mark>"
    entity = "" if mark.entity is None else f' data-entity="{mark.entity}"'
    return f'<mark style="--hue:{hue(mark.colour)}"{entity}>'


def hue(colour: int) -> int:
    return round(colour * _GOLDEN_ANGLE % 360)


FRAMES = by_sentence(_frames, lambda sentence: sentence.frames)
COLLOCATIONS = by_sentence(_collocations, lambda sentence: sentence.collocations)

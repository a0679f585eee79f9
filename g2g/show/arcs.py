"""Labelled arcs over words as SVG. The font is monospaced, so text widths are known without a browser."""

import html
import itertools
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

_CHARACTER, _LABEL_CHARACTER, _GAP, _LEVEL, _WORD_ROW = 9, 7, 16, 22, 26  # pixels


class Arc(NamedTuple):
    origin: int  # An arc from a word to itself comes from above, as a root's does.
    word: int
    label: str
    kind: str  # its class in the style sheet


def draw(forms: Sequence[str], arcs: Sequence[Arc], first_number: int = 1) -> str:
    widths = [_GAP + _CHARACTER * _cells(form) for form in forms]
    for arc in arcs:
        widths[arc.word] = max(widths[arc.word], 2 * _GAP + _LABEL_CHARACTER * _cells(arc.label))
    centres = [edge - width // 2 for edge, width in zip(itertools.accumulate(widths), widths, strict=True)]
    levels = _levels(arcs, len(forms))
    base = _LEVEL * max(levels, default=0) + 10
    lines, labels = [], []
    for (source, word, label, kind), level in zip(arcs, levels, strict=True):
        x, top = centres[word], base - _LEVEL * level
        if source == word:
            path, middle = f"M{x} {top}", x
        else:
            side = 1 if source < word else -1
            origin = centres[source] + side * max(5, 14 - 2 * level)  # Nested arcs do not share a foot.
            path = f"M{origin} {base}V{top + 6}q0 -6 {6 * side} -6H{x - 6 * side}q{6 * side} 0 {6 * side} 6"
            middle = (origin + x) // 2
        lines.append(f'<path class="{kind}" d="{path}V{base}m-3 -6l3 6l3 -6"/>')
        labels.append(f'<text class="{kind}" x="{middle}" y="{top + 4}">{html.escape(label)}</text>')
    for number, (form, x) in enumerate(zip(forms, centres, strict=True), first_number):
        labels.append(f'<text x="{x}" y="{base + 18}">{html.escape(form)}<title>{number}</title></text>')
    size = f'width="{sum(widths)}" height="{base + _WORD_ROW}"'
    return f"<figure><svg {size}>{''.join(lines + labels)}</svg></figure>"


def _cells(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(x) in "WF" else not unicodedata.combining(x) for x in text)


def _levels(arcs: Sequence[Arc], words: int) -> list[int]:
    """Each arc lies one above the shorter arcs that it overlaps, and a root's above all."""
    skyline, levels = [0] * words, [0] * len(arcs)  # the skyline is over the gaps between words
    for index in sorted(range(len(arcs)), key=lambda i: abs(arcs[i].origin - arcs[i].word) or words):
        left, right = sorted(arcs[index][:2]) if arcs[index].origin != arcs[index].word else (0, words)
        levels[index] = 1 + max(skyline[left:right])
        skyline[left:right] = [levels[index]] * (right - left)
    return levels

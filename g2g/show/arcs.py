"""One dependency tree as SVG. The font is monospaced, so text widths are known without a browser."""

import html
import itertools
import unicodedata
from collections.abc import Collection, Sequence

from g2g.formats.document import Tree

_CHARACTER, _LABEL_CHARACTER, _GAP, _LEVEL, _WORD_ROW = 9, 7, 16, 22, 26  # pixels


def draw(forms: Sequence[str], tree: Tree | None, changed: Collection[int] = ()) -> str:
    """`changed` are the words whose arcs stand out. Without a tree, the words alone."""
    deprels = tree.deprels if tree else [""] * len(forms)
    widths = [
        _GAP + max(_CHARACTER * _cells(form), _LABEL_CHARACTER * _cells(deprel) + _GAP)
        for form, deprel in zip(forms, deprels, strict=True)
    ]
    centres = [edge - width // 2 for edge, width in zip(itertools.accumulate(widths), widths, strict=True)]
    levels = _levels(tree.heads) if tree else []
    base = _LEVEL * max(levels, default=0) + 10
    lines, labels = [], []
    for word, (head, level) in enumerate(zip(tree.heads if tree else (), levels, strict=True)):
        x, top = centres[word], base - _LEVEL * level
        kind = "changed" if word in changed else "arc"
        if head == 0:
            path, middle = f"M{x} {top}", x
        else:
            side = 1 if head - 1 < word else -1
            origin = centres[head - 1] + side * max(5, 14 - 2 * level)  # Nested arcs do not share a foot.
            path = f"M{origin} {base}V{top + 6}q0 -6 {6 * side} -6H{x - 6 * side}q{6 * side} 0 {6 * side} 6"
            middle = (origin + x) // 2
        lines.append(f'<path class="{kind}" d="{path}V{base}m-3 -6l3 6l3 -6"/>')
        labels.append(f'<text class="{kind}" x="{middle}" y="{top + 4}">{html.escape(deprels[word])}</text>')
    for word, (form, x) in enumerate(zip(forms, centres, strict=True)):
        labels.append(f'<text x="{x}" y="{base + 18}">{html.escape(form)}<title>{word + 1}</title></text>')
    return f'<svg width="{sum(widths)}" height="{base + _WORD_ROW}">{"".join(lines + labels)}</svg>'


def _cells(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(x) in "WF" else not unicodedata.combining(x) for x in text)


def _levels(heads: Sequence[int]) -> list[int]:
    """Each arc lies one above the shorter arcs that it overlaps, and the root's above all."""
    skyline, levels = [0] * len(heads), [0] * len(heads)  # the skyline is over the gaps between words
    spans = {word: sorted((word, head - 1)) for word, head in enumerate(heads) if head}
    for word, (left, right) in sorted(spans.items(), key=lambda item: item[1][1] - item[1][0]):
        levels[word] = 1 + max(skyline[left:right])
        skyline[left:right] = [levels[word]] * (right - left)
    return [level or 1 + max(skyline) for level in levels]

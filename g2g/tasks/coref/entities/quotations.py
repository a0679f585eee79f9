"""Finds quotations from their marks, which may be straight, stray, or reopened in each paragraph."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

_TREEBANK_MARKS = {"``": "\u201c", "''": "\u201d", "`": "'"}
_APOSTROPHES = "'\u2019"
_ILL_FITTING, _STRAY, _UNCLOSED = 1.0, 2.5, 1.5  # costs
_LONGEST_TAG = 25  # words between two parts of one speech, where no paragraphs tell


class Quotation(NamedTuple):
    first: int  # words, the marks included
    last: int
    turn: int  # shared by the parts of one speech, from 0


class _Path(NamedTuple):
    cost: float
    opened: int  # the word that began the open quotation, or -1
    closed: tuple  # the earlier ones, as a linked list: ((first, last), rest)


def find(
    forms: Sequence[str], sentence: np.ndarray, paragraph: np.ndarray | None, pairs: Collection[str]
) -> list[Quotation]:
    """Only the kind of mark that the text mostly uses counts, so a quotation inside another is part of it."""
    marks = _marks(forms, pairs)
    begins_sentence = np.diff(sentence, prepend=-1, append=-1) != 0
    breaks: set[int] = set() if paragraph is None else set((np.flatnonzero(np.diff(paragraph)) + 1).tolist())
    outside, inside = _Path(0.0, -1, ()), _Path(np.inf, -1, ())
    for at in sorted(marks.keys() | breaks):
        # The cheapest reading up to here that ends outside a quotation, and the cheapest that ends inside.
        ended = (inside.opened, at - 1), inside.closed
        if at in breaks and at not in marks:
            outside = min(outside, _Path(inside.cost + _UNCLOSED, -1, ended), key=_cost)
            inside = inside._replace(cost=inside.cost + _UNCLOSED)
        elif at in marks:
            opens, closes, ignored = _costs(forms, at, marks[at], begins_sentence, at in breaks)
            reopens = opens + (0.3 if at in breaks else 0.8 if begins_sentence[at] else _STRAY)
            outside, inside = (
                min(
                    _Path(inside.cost + closes, -1, ((inside.opened, at), inside.closed)),
                    outside._replace(cost=outside.cost + ignored),
                    key=_cost,
                ),
                min(
                    _Path(outside.cost + opens, at, outside.closed),
                    _Path(inside.cost + reopens, at, ended),
                    inside._replace(cost=inside.cost + ignored),
                    key=_cost,
                ),
            )
    cut_short = _Path(inside.cost + _ILL_FITTING, -1, ((inside.opened, len(forms) - 1), inside.closed))
    closed, ranges = min(outside, cut_short, key=_cost).closed, []
    while closed:
        ends, closed = closed
        ranges.append(ends)
    return _in_turns(ranges[::-1], forms, marks, sentence, paragraph)


def _cost(path: _Path) -> float:
    return path.cost


def _marks(forms: Sequence[str], pairs: Collection[str]) -> dict[int, tuple[bool, bool]]:
    """For each word that is a mark of the text's main kind: whether it may open, and may close."""
    plain = [_TREEBANK_MARKS.get(form, form) for form in forms]
    counts = Counter(plain)
    single = [pair for pair in pairs if pair[1] in _APOSTROPHES]
    double = [pair for pair in pairs if pair[1] not in _APOSTROPHES]
    capitals = Counter(mark for mark, following in itertools.pairwise(plain) if following[:1].isupper())
    main = max(double, single, key=lambda kind: sum(capitals[mark] for mark in {pair[0] for pair in kind}))
    used = [pair for pair in main if counts[pair[0]]]
    opening, closing = ({pair[side] for pair in used} for side in (0, 1))
    return {at: (x in opening, x in closing) for at, x in enumerate(plain) if x in opening or x in closing}


def _costs(
    forms: Sequence[str], at: int, may: tuple[bool, bool], begins_sentence: np.ndarray, begins_paragraph: bool
) -> tuple[float, float, float]:
    """Of reading the mark as an opening one, as a closing one, and as neither."""
    before, following = forms[at - 1][-1:] if at else ".", forms[at + 1][:1] if at + 1 < len(forms) else "."
    follows_word = before.isalnum() and not begins_sentence[at]
    opens = closes = 0.0
    if all(may):
        opens = (
            _ILL_FITTING * (begins_sentence[at + 1] + (following in ",.;:?!)")) + 0.3 * following.islower()
        )
        closes = _ILL_FITTING * (begins_sentence[at] + 3 * begins_paragraph) + 0.3 * follows_word
    is_apostrophe = forms[at] in _APOSTROPHES and (follows_word or following.islower())
    return opens if may[0] else np.inf, closes if may[1] else np.inf, 0.6 if is_apostrophe else _STRAY


def _in_turns(
    ranges: list[tuple[int, int]],
    forms: Sequence[str],
    marks: Collection[int],
    sentence: np.ndarray,
    paragraph: np.ndarray | None,
) -> list[Quotation]:
    def goes_on(last: int, first: int) -> bool:
        if last not in marks:  # Speech over several paragraphs is closed only at its end.
            return first == last + 1
        if paragraph is not None:
            return bool(paragraph[last] == paragraph[first])
        is_tagged = 1 < first - last <= _LONGEST_TAG and forms[last - 1] != "."
        return is_tagged and sentence[last + 1] == sentence[first - 1]

    found: list[Quotation] = []
    for first, last in ranges:
        turn = found[-1].turn + (not goes_on(found[-1].last, first)) if found else 0
        found.append(Quotation(first, last, turn))
    return found

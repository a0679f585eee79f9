"""What a page must know of a text without a browser: its width and its direction. Also labels' signs."""

import functools
import unicodedata
from collections import Counter
from collections.abc import Iterable

WRONG, MISSING = "\u2717", "+"  # before a label, so that colour is not the only sign
_DOUBTFUL = 0.9  # A probability below this is printed.
# In ems, and near those of Arial and its stand-ins.
_WIDTHS = (
    dict.fromkeys("ijl.,;:'!|I/ ft", 0.27) | dict.fromkeys('r()[]-"', 0.35) | dict.fromkeys("mwMW@%", 0.85)
)


def width(text: str, size: float) -> float:
    return size * sum(map(_ems, text))


@functools.cache
def _ems(character: str) -> float:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    if unicodedata.east_asian_width(character) in "WF" or unicodedata.category(character) in ("So", "Pd"):
        return _WIDTHS.get(character, 1.1)
    return _WIDTHS.get(character, 0.7 if character.isupper() else 0.55 if character.isascii() else 0.62)


def direction(forms: Iterable[str]) -> str:
    """By most of the words, since a Hebrew sentence may begin with a name in Latin letters."""
    votes = Counter(
        next((x for x in map(unicodedata.bidirectional, form) if x in ("L", "R", "AL")), "") for form in forms
    )
    return "rtl" if votes["R"] + votes["AL"] >= max(votes["L"], 1) else "ltr"


def alone(form: str, is_rtl: bool) -> str:
    """For a word drawn outside its sentence: a bracket must still face the way that the sentence runs."""
    is_turned = is_rtl and any(map(unicodedata.mirrored, form)) and not any(map(str.isalpha, form))
    return "\N{RIGHT-TO-LEFT MARK}" * is_turned + form


def signed(label: str, kind: str, probability: float | None) -> str:
    """With the sign of an error of this `kind`, and with its probability if that is low."""
    sign = {"wrong": WRONG, "missing": MISSING}.get(kind, "")
    if probability is None or probability >= _DOUBTFUL:
        return sign + label
    return f"{sign}{label} ({min(probability, _DOUBTFUL - 0.01):.2f})".strip()  # never rounded up to the cut

"""What to call each cluster, and the text with those names in place of its pronouns."""

import itertools
from collections import Counter
from collections.abc import Sequence

from g2g.formats.coref.word_classes import WordClasses
from g2g.formats.document import Document, Span, Word

_USUAL = 0.2  # of the count of a cluster's commonest name
_LONGEST_TELLING = 6  # words


def names_of(document: Document, classes: WordClasses) -> list[str]:
    words = document.words
    lower = Counter(word.form for word in words if word.form.islower())
    inner = Counter(word.form for before, word in itertools.pairwise(words) if before.form[-1:].isalpha())

    def is_proper(word: Word) -> bool:
        base = classes.base(word.form)
        if not word.form[:1].isupper() or base in classes.pronouns:
            return False
        return base in classes.titles or 4 * inner[word.form] >= lower[word.form.lower()]

    def is_name(span: Span) -> bool:
        own = [words[at] for at in span.words]
        links = classes.name_particles | {".", "-"}
        is_whole = all(is_proper(word) or word.form in links for word in own)
        return is_whole and is_proper(own[0]) and any(classes.base(x.form) not in classes.titles for x in own)

    def name_of(cluster: Sequence[Span]) -> str:
        if names := Counter(_plain(span) for span in cluster if is_name(span)):
            ((commonest, most),) = names.most_common(1)
            own = {word for word in commonest.split() if classes.base(word) not in classes.titles}
            usual = [
                name for name, count in names.items() if count >= _USUAL * most and own & {*name.split()}
            ]
            return max(usual or [commonest], key=lambda name: (_fullness(name, classes), names[name]))
        telling = [span for span in cluster if classes.base(span.text) not in classes.pronouns] or cluster
        counts = Counter(_plain(span).casefold() for span in telling)

        def worth(span: Span) -> tuple[object, ...]:
            is_short = len(span.words) <= _LONGEST_TELLING
            return (
                is_short,
                counts[_plain(span).casefold()],
                is_proper(words[span.words[-1]]),
                span.text[:1].islower(),
            )

        return _plain(max(telling, key=worth)) if telling else ""

    return [name_of(cluster) for cluster in document.clusters]


def _plain(span: Span) -> str:
    return " ".join(span.text.split())


def _fullness(name: str, classes: WordClasses) -> tuple[int, int]:
    """ "Jane Bennet" is fuller than "Miss Bennet", and that than "Bennet"."""
    words = name.split()
    return sum(classes.base(word) not in classes.titles for word in words), len(words)


def resolved_text(document: Document, names: Sequence[str], classes: WordClasses) -> str:
    words, forms = document.words, {word.form for word in document.words}
    openings = set(itertools.accumulate((len(each.words) for each in document.sentences), initial=0))
    replaced: dict[int, str] = {}
    for cluster, name in zip(document.clusters, names, strict=True):
        if classes.base(name) in classes.pronouns:
            continue
        opening, space, rest = name.partition(" ")
        if rest.islower() and (opening.lower() in forms or opening.lower() in classes.after_objects):
            name = opening.lower() + space + rest  # "The boy" began a sentence.
        for at in (span.words[0] for span in cluster if len(span.words) == 1):
            if (base := classes.base(words[at].form)) in classes.pronouns:
                is_capital = words[at].form[0].isupper() and (at in openings or words[at].form[1:2].isalpha())
                following = "." if at + 1 in openings else words[at + 1].form
                ending = _ending(words[at].form, base, following, classes)
                replaced[at] = (name[:1].upper() + name[1:] if is_capital else name) + ending
    return _text_with(document, replaced)


def _ending(form: str, base: str, following: str, classes: WordClasses) -> str:
    """What a name keeps of the pronoun: its being possessive, or a clitic as in "he'd"."""
    has_noun = following[:1].isalnum() and classes.base(following) not in classes.after_objects
    if base in classes.possessives or (base in classes.maybe_possessives and has_noun):
        return min(classes.possessive_ending, default="")
    return form.strip("_*")[len(base) :]


def _text_with(document: Document, replaced: dict[int, str]) -> str:
    """A document without a text has a space between words and a line for each sentence."""
    words = document.words
    if document.text is None or any(words[at].start is None for at in replaced):
        forms = (replaced.get(at, word.form) for at, word in enumerate(words))
        return "\n".join(" ".join(itertools.islice(forms, len(each.words))) for each in document.sentences)
    parts: list[str] = []
    done: int | None = 0
    for at in sorted(replaced):
        parts += [document.text[done : words[at].start], replaced[at]]
        done = words[at].end
    return "".join([*parts, document.text[done:]])

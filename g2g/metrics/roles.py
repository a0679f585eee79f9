"""Semantic roles: spans as CoNLL-2005 scores them, and head words as CoNLL-2009 does."""

from collections.abc import Iterable, Iterator, Sequence

from g2g.errors import InputError
from g2g.formats.document import Document, Frame, Sentence, sentences_of
from g2g.formats.srl import brackets
from g2g.metrics.pairing import overlap_scores, paired_sentences


def score(gold: Iterable[Document], predicted: Iterable[Document], senses: bool) -> dict[str, float]:
    """A sentence that the gold data leaves unannotated does not count."""
    pairs = [pair for pair in paired_sentences(gold, predicted) if pair[0].frames is not None]
    if not any(key.frames for key, _ in pairs):
        raise InputError("the gold data has no predicates")
    return overlap_scores(
        (_facts(key, _has_spans(key), senses), _facts(own, _has_spans(key), senses)) for key, own in pairs
    )


def counts_senses(gold: Sequence[Document]) -> bool:
    """By each shared task's convention."""
    sentences = list(sentences_of(gold))
    return not any(map(_has_spans, sentences)) and any(
        f.sense for each in sentences for f in each.frames or ()
    )


def _has_spans(sentence: Sentence) -> bool:
    if sentence.source.file:
        return sentence.source.layout == brackets.LAYOUT
    return any(len(argument.words) > 1 for frame in sentence.frames or () for argument in frame.arguments)


def _facts(sentence: Sentence, as_spans: bool, senses: bool) -> set[object]:
    facts: set[object] = set()
    for frame in sentence.frames or ():
        facts.update((frame.head, *each) for each in (_joined if as_spans else _separate)(frame))
        if senses:  # The lemma does not count.
            facts.add((frame.head, (frame.sense or "").rpartition(".")[2].lstrip("0")))
    return facts


def _separate(frame: Frame) -> Iterator[tuple[str, object]]:
    return ((role, each.words) for each in frame.arguments for role in each.role.split("|") if role != "C-V")


def _joined(frame: Frame) -> Iterator[tuple[str, object]]:
    """A continuation is part of the latest argument with its role, or else an argument itself."""
    joined: list[tuple[str, list[range]]] = []
    for argument in sorted(frame.arguments, key=lambda each: each.words.start):
        role = argument.role.removeprefix("C-")
        earlier = [parts for own, parts in joined if own == role]
        if earlier and role != argument.role:
            earlier[-1].append(argument.words)
        else:
            joined.append((role, [argument.words]))
    return ((role, tuple(parts)) for role, parts in joined if role != "V")

"""UAS and LAS as the UD scorer has them: punctuation counts, and a relation's subtype does not."""

from collections.abc import Iterable, Sequence

from g2g.errors import InputError
from g2g.formats.document import Document, Sentence, Tree, sentences_of
from g2g.formats.trees import tree_of
from g2g.metrics.alignment import align

_ROOT = -1


def score(gold: Iterable[Document], predicted: Iterable[Document]) -> dict[str, float]:
    """F1 over words, which is accuracy when both sides have the same words."""
    sides = [list(sentences_of(side)) for side in (gold, predicted)]
    gold_arcs, predicted_arcs = map(_arcs, sides)
    if not gold_arcs:
        raise InputError("the gold data has no sentences")
    to_gold = align(*sides)
    attached = labelled = 0
    for word, gold_word in to_gold.items():
        (head, deprel), (gold_head, gold_deprel) = predicted_arcs[word], gold_arcs[gold_word]
        if (_ROOT if head == _ROOT else to_gold.get(head)) == gold_head:
            attached += 1
            labelled += deprel == gold_deprel
    words = (len(gold_arcs) + len(predicted_arcs)) / 2
    return {"uas": 100 * attached / words, "las": 100 * labelled / words}


def las_of_trees(pairs: Sequence[tuple[Tree, Tree]]) -> float:
    """For gold and predicted arcs over the same words."""
    correct = [a == b for trees in pairs for a, b in zip(*map(_universal, trees), strict=True)]
    return 100 * sum(correct) / len(correct)


def _universal(tree: Tree) -> list[tuple[int, str]]:
    return [(head, deprel.partition(":")[0]) for head, deprel in zip(tree.heads, tree.deprels, strict=True)]


def _arcs(sentences: Sequence[Sentence]) -> list[tuple[int, str]]:
    """With heads numbered through all sentences."""
    arcs: list[tuple[int, str]] = []
    for sentence in sentences:
        first = len(arcs)
        arcs += [
            (first + head - 1 if head else _ROOT, deprel) for head, deprel in _universal(tree_of(sentence))
        ]
    return arcs

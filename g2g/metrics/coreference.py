"""MUC, B-cubed and CEAF-e as the CoNLL-2012 scorer has them: counts are pooled over documents."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from g2g.errors import InputError
from g2g.formats.document import Document, Span
from g2g.metrics.pairing import f1, paired_documents

METRICS = ("muc", "b3", "ceafe")
Clusters = Sequence[Sequence[Span]]


def score(
    gold: Iterable[Document], predicted: Iterable[Document], singletons: bool = True
) -> dict[str, float]:
    pairs = [comparable(key, own.clusters) for key, own in paired_documents(gold, predicted)]
    if not any(key for key, _ in pairs):
        raise InputError("the gold data has no mentions")
    return score_clusters(pairs, singletons)


def comparable(gold: Document, predicted: Clusters) -> tuple[Clusters, Clusters]:
    """Both sides' clusters. Against partial gold, the prediction loses every mention that the gold lacks."""
    if gold.partial:
        annotated = {span.words for cluster in gold.clusters for span in cluster}
        predicted = [[span for span in cluster if span.words in annotated] for cluster in predicted]
    return gold.clusters, predicted


def score_clusters(pairs: Iterable[tuple[Clusters, Clusters]], singletons: bool) -> dict[str, float]:
    """Each metric's F1 and their mean, for each document's gold and predicted clusters."""
    scores = {name: f1(*rates) for name, rates in precision_and_recall(pairs, singletons).items()}
    return scores | {"conll": sum(scores.values()) / len(scores)}


def precision_and_recall(
    pairs: Iterable[tuple[Clusters, Clusters]], singletons: bool
) -> dict[str, tuple[float, float]]:
    totals = np.zeros((len(METRICS), 2, 2))  # metric; precision or recall; numerator or denominator
    for gold, predicted in pairs:
        totals += _counts(_entities(gold, singletons), _entities(predicted, singletons))
    rates = 100 * totals[..., 0] / np.maximum(totals[..., 1], 1)
    return {name: (float(own[0]), float(own[1])) for name, own in zip(METRICS, rates, strict=True)}


def _entities(clusters: Clusters, singletons: bool) -> dict[range, int]:
    """Each mention's cluster. A repeated mention counts once, in its first cluster."""
    entity: dict[range, int] = {}
    for number, cluster in enumerate(clusters):
        for span in cluster:
            entity.setdefault(span.words, number)
    sizes = Counter(entity.values())
    numbers = {old: new for new, old in enumerate(each for each in sizes if singletons or sizes[each] > 1)}
    return {words: numbers[old] for words, old in entity.items() if old in numbers}


def _counts(gold: dict[range, int], predicted: dict[range, int]) -> np.ndarray:
    shared = Counter((predicted[words], entity) for words, entity in gold.items() if words in predicted)
    sides = np.array([*shared], dtype=int).reshape(-1, 2).T  # the clusters of each pair that overlaps
    overlap = np.array([*shared.values()], dtype=float)
    sizes = [np.bincount(np.array([*side.values()], dtype=int)) for side in (predicted, gold)]
    aligned = _best_alignment(sides, 2 * overlap / (sizes[0][sides[0]] + sizes[1][sides[1]]))
    by_side = [
        [
            ((overlap - 1).sum(), (size - 1).sum()),
            ((overlap**2 / size[side]).sum(), size.sum()),
            (aligned, len(size)),
        ]
        for side, size in zip(sides, sizes, strict=True)
    ]
    return np.array(by_side).swapaxes(0, 1)


def _best_alignment(sides: np.ndarray, similarity: np.ndarray) -> float:
    """Sparse, since a book has thousands of entities. A row may take a spare column, worth nothing."""
    if not len(similarity):
        return 0.0
    shifted = sparse.coo_array((1 + similarity, tuple(sides)))  # The matcher takes a zero for no edge.
    matrix = sparse.hstack([shifted, sparse.eye_array(shifted.shape[0])], format="csr")
    rows, columns = min_weight_full_bipartite_matching(sparse.csr_matrix(matrix), maximize=True)
    return float((matrix[rows, columns] - 1).sum())

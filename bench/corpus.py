"""Dependency trees for the benchmarks: a real treebank when there is one, generated trees otherwise."""

import functools
import os
import random
from pathlib import Path

_BESIDE_CHECKOUT = Path(__file__).resolve().parents[2] / "shared/data/ud-english-ewt/en_ewt-ud-dev.conllu"
_TREEBANK = Path(os.environ.get("G2G_TREEBANK", _BESIDE_CHECKOUT))
_IS_REAL = "G2G_TREEBANK" in os.environ or _TREEBANK.exists()

SOURCE = _TREEBANK.name if _IS_REAL else "generated trees"
NUM_DEPRELS = 50

Tree = tuple[list[int], list[int]]  # per word: its head (from 0, -1 for the root word) and its relation


def _read_trees() -> list[Tree]:
    import conllu  # Only a real treebank needs it.

    deprel_ids: dict[str, int] = {}
    trees = []
    for sentence in conllu.parse(_TREEBANK.read_text(encoding="utf-8-sig")):
        words = [word for word in sentence if isinstance(word["id"], int)]
        deprels = [deprel_ids.setdefault(word["deprel"], len(deprel_ids)) % NUM_DEPRELS for word in words]
        trees.append(([word["head"] - 1 for word in words], deprels))
    return trees


def _generate_tree(rng: random.Random) -> Tree:
    length = 1 + int(rng.gammavariate(1.5, 8))
    order = rng.sample(range(length), length)
    heads = [-1] * length
    for attached in range(1, length):
        heads[order[attached]] = order[rng.randrange(attached)]
    return heads, [rng.randrange(NUM_DEPRELS) for _ in heads]


@functools.cache
def trees() -> list[Tree]:
    rng = random.Random(0)
    return _read_trees() if _IS_REAL else [_generate_tree(rng) for _ in range(2000)]


def sentence_heads(limit: int | None = None) -> list[list[int]]:
    return [heads for heads, _ in trees()[:limit]]

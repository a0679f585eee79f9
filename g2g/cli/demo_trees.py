"""The demo's sample: a few sentences with model-labelled dependency trees."""

import itertools

import torch

from g2g.ops import RelationGraph

# word/head/relation, with heads counted from 1 as in CoNLL-U.
_SENTENCES = """
The/3/det old/3/amod ferry/4/nsubj leaves/0/root the/6/det harbour/4/obj at/8/case dawn/4/obl ./4/punct
Nobody/4/nsubj on/3/case board/1/nmod expected/0/root the/6/det fog/4/obj to/8/mark lift/4/xcomp ./4/punct
When/3/advmod it/3/nsubj did/7/advcl ,/3/punct the/6/det captain/7/nsubj laughed/0/root ./7/punct
She/3/nsubj had/3/aux crossed/0/root this/5/det strait/3/obj for/8/case thirty/8/nummod years/3/obl ./3/punct
Gulls/2/nsubj followed/0/root the/4/det boat/2/obj and/6/cc fought/2/conj over/8/case crumbs/6/obl ./2/punct
The/2/det island/8/nsubj that/5/obj they/5/nsubj reached/2/acl was/8/cop still/8/advmod asleep/0/root
"""

_TREES = [[word.split("/")[1:] for word in line.split()] for line in _SENTENCES.strip().splitlines()]
_DEPRELS = sorted({deprel for tree in _TREES for _, deprel in tree})

NUM_LABELS = 2 * len(_DEPRELS) + 1


def document(at_least: int) -> RelationGraph:
    """The sentences, repeated until there are that many words."""
    heads: list[int] = []
    deprels: list[int] = []
    trees = itertools.cycle(_TREES)
    while (start := len(heads)) < at_least:
        for head, deprel in next(trees):
            heads.append(-1 if head == "0" else start + int(head) - 1)
            deprels.append(_DEPRELS.index(deprel))
    return RelationGraph.from_heads(torch.tensor([heads]), torch.tensor([deprels]), len(_DEPRELS))

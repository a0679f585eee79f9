"""`RelationCollator` on sentences with trees over their words, against the collator that it wraps."""

import pytest
from transformers import BertTokenizer, DataCollatorWithPadding

from bench import corpus
from bench.collator.cases import BATCHES
from g2g.diagnostics.workloads import NUM_DEPRELS
from g2g.nn import RelationCollator


@pytest.mark.cases(BATCHES)
def test_collate(measure, batch, threads, contender):
    """Every fourth word has two pieces, and each arc is listed in both directions."""
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "##a"]
    tokenizer = BertTokenizer(vocab={piece: index for index, piece in enumerate(pieces)})
    plain, with_trees = [], []
    for heads, deprels in corpus.trees()[:batch]:
        tokens = tokenizer(["a" if i % 4 else "aa" for i in range(len(heads))], is_split_into_words=True)
        arcs = [(word, head, deprels[word]) for word, head in enumerate(heads) if head >= 0]
        edges = [[word, head, 1 + deprel] for word, head, deprel in arcs]
        edges += [[head, word, 1 + NUM_DEPRELS + deprel] for word, head, deprel in arcs]
        plain.append({**tokens, "label": 0})
        with_trees.append({**plain[-1], "word_ids": tokens.word_ids(), "relations": edges})

    collator, features = DataCollatorWithPadding(tokenizer), plain
    num_edges = sum(len(feature["relations"]) for feature in with_trees)
    if contender == "g2g":
        collator, features = RelationCollator(collator), with_trees
        assert collator(features)["relations"].num_edges == num_edges
    measure(lambda: collator(features), edges=num_edges, source=corpus.SOURCE)

"""Trains a tiny parser from random weights, and shows a sentence being refined."""

import itertools
import random
import tempfile
from pathlib import Path

from rich.console import Console
from rich.table import Table
from transformers.utils import logging

from g2g import cli
from g2g.cli.demo import sample
from g2g.diagnostics.tiny import save_tiny_encoder
from g2g.formats import files
from g2g.formats.document import Document, Sentence, Word
from g2g.formats.trees import tree_of
from g2g.loading import load

_REMIXES, _EPOCHS = 200, 4


def show(console: Console) -> None:
    console.print(f"\nTraining a tiny refining parser on {_REMIXES} remixes of the sample's sentences:\n")
    logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as name:
        encoder, train, dev, out = (
            str(Path(name, x)) for x in ("encoder", "train.conllu", "dev.conllu", "out")
        )
        save_tiny_encoder(encoder, [word.form for word in sample.WORDS])
        unseen = _remixes(50, seed=1)
        files.write([_remixes(_REMIXES, seed=0)], train)
        files.write([unseen], dev)
        flags = f"--epochs {_EPOCHS} --batch-tokens 128 --learning-rate 1e-3 --training-passes 3 --device cpu"
        paths = ["--train", train, "--dev", dev, "--encoder", encoder, "--out", out]
        if cli.main(["train", "parser", *paths, *flags.split()]):
            raise ValueError("the tiny parser could not be trained")
        parsed = load(out).predict(unseen)
    gold, sentence = max(
        zip(unseen.sentences, parsed.sentences, strict=True), key=lambda pair: _changes(pair[1])
    )
    console.print("\nThe unseen remix that changed most (*). Each pass reads the tree before it.\n")
    console.print(_passes(gold, sentence))


def _remixes(count: int, seed: int) -> Document:
    """Two of the sample's trees joined, less some leaves, each word swapped for one of the same relation."""
    rng = random.Random(seed)

    def remix() -> Sentence:
        words: list[Word] = []
        root = 0
        for sentence in rng.sample(sample.SENTENCES, 2):
            heads = {word.head for word in sentence.words}
            kept = [n for n in range(1, len(sentence.words) + 1) if n in heads or rng.random() < 0.8]
            numbers = {old: len(words) + new for new, old in enumerate(kept, 1)}
            for word in (sentence.words[n - 1] for n in kept):
                form = rng.choice([each.form for each in sample.WORDS if each.deprel == word.deprel])
                deprel = "parataxis" if root and not word.head else word.deprel
                words.append(Word(form, head=numbers.get(word.head or 0, root), deprel=deprel))
                root = root or (0 if word.head else len(words))
        return Sentence(words)

    return Document([remix() for _ in range(count)])


def _changes(sentence: Sentence) -> int:
    return sum(len(tree.changed_from(before)) for before, tree in itertools.pairwise(sentence.history))


def _passes(gold: Sentence, sentence: Sentence) -> Table:
    history = sentence.history
    marks = [[], *(tree.changed_from(before) for before, tree in itertools.pairwise(history)), []]
    table = Table("word", *(f"pass {number + 1}" for number in range(len(history))), "gold", box=None)
    for index, word in enumerate(sentence.words):
        cells = (
            f"{tree.deprels[index]} {tree.heads[index]}{' *' * (index in changed)}"
            for tree, changed in zip([*history, tree_of(gold)], marks, strict=True)
        )
        table.add_row(f"{index + 1:2} {word.form}", *cells)
    return table

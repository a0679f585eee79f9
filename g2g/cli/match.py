"""`g2g match`."""

import argparse
import sys
from pathlib import Path

from g2g.formats import files
from g2g.formats.document import Document, sentences_of
from g2g.tasks.collocation import matching
from g2g.tasks.flags import at_least


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("list", metavar="LIST.csv", help=f"with the columns {', '.join(matching.COLUMNS)}")
    add("treebank", metavar="FILE", nargs="+", help="CoNLL-U with lemmas and trees")
    add("--out", metavar="DIR", required=True, help="for train, dev and test .conllu, split by collocation")
    add("--functions", metavar="NAME", nargs="+", help="only these lexical functions")
    add(
        "--negatives",
        type=at_least(0.0),
        default=0.25,
        metavar="RATIO",
        help="sentences with no collocation, for each that has one (default: %(default)s)",
    )
    add("--seed", type=at_least(0), default=0, metavar="N", help="of the split")


def run(options: argparse.Namespace) -> int:
    listed = matching.read_list(files.lines(options.list), options.list, options.functions)
    sentences = sentences_of(files.read(options.treebank))
    splits, notes = matching.label_and_split(sentences, listed, options.negatives, options.seed)
    for name, own in splits.items():
        files.write([Document(own)], str(Path(options.out, f"{name}.conllu")), task="collocation")
        notes[f"sentences in {name}.conllu"] = len(own)
    print(
        "Automatic labels:",
        *(f"{count} {what}" for what, count in notes.items()),
        sep="\n  ",
        file=sys.stderr,
    )
    return 0

"""The training flags of the graph task, and how they make a model and its data."""

import argparse
from collections import Counter
from collections.abc import Sequence

from transformers import PreTrainedModel

from g2g.errors import InputError
from g2g.formats.document import Document, Sentence, sentences_of
from g2g.metrics import edges
from g2g.metrics.pairing import overlap_scores
from g2g.nn.refinement import after_each_pass
from g2g.tasks.graph import decoding
from g2g.tasks.graph.model import GraphConfig, GraphModel

BEST_BY = "f1"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(
        epochs=4, learning_rate=3e-4, table_learning_rate=1e-2, passes=3, terms=["key", "query", "value"]
    )
    parser.add_argument_group("graph").add_argument(
        "--decoding",
        choices=decoding.DECODINGS,
        default="free",
        help="any edges; edges to the same node or an earlier one; or a tree (default: %(default)s)",
    )


def prepare(
    options: argparse.Namespace, transformer: PreTrainedModel, train: list[Document], dev: list[Document]
) -> tuple[GraphModel, list[Document], list[Document]]:
    """The model, and its input for the training and the development documents."""
    sentences, dev_sentences = (
        [x for x in sentences_of(side) if x.words or x.nodes] for side in (train, dev)
    )
    for flag, side in (("--train", sentences), ("--dev", dev_sentences)):
        if not sum(len(edges.edges_of(each)) for each in side):
            raise InputError(f"{flag}: expected some edges, and found none")
    gold = [edge for each in sentences for edge in edges.edges_of(each)]
    pairs = [Counter(edge[:2] for edge in edges.edges_of(each)) for each in sentences]
    densest = max(len(own) / (len(x.words) + len(x.nodes)) for own, x in zip(pairs, sentences, strict=True))
    config = GraphConfig(
        transformer=transformer.config.to_dict(),
        passes=options.passes,
        terms=options.terms,
        input_labels=sorted({edge.label for each in sentences for edge in each.input_edges}, key=repr),
        labels=sorted({edge.label for edge in gold}, key=repr),
        decoding=options.decoding,
        from_parent=_leads_from_parents(sentences, options.decoding),
        has_loops=any(edge.source == edge.target for edge in gold),
        most_labels=max(count for own in pairs for count in own.values()),
        most_pairs_per_node=max(GraphConfig.most_pairs_per_node, 4 * densest),
    )
    return GraphModel(config, transformer), train, dev


def _leads_from_parents(sentences: list[Sentence], shape: str) -> bool:
    """Also checks that the decoding can give each graph. A tree's edges may lead either way."""
    faults = {
        way: [error for each in sentences if (error := decoding.fault(each, shape, way))]
        for way in (False, True)
    }
    way = min(faults, key=lambda way: len(faults[way]))
    for error in faults[way]:
        raise error
    return way


def score(model: GraphModel, gold: Sequence[Document], predicted: Sequence[Document]) -> dict[str, float]:
    """Also the F1 after each pass."""
    scores, keys = edges.score(gold, predicted), [{*(each.edges or ())} for each in sentences_of(gold)]
    for number, graphs in after_each_pass([each.history for each in sentences_of(predicted)]):
        scores[f"f1_{number}"] = overlap_scores(zip(keys, map(set, graphs), strict=True))["f1"]
    return scores

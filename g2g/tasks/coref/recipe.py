"""The training flags of coreference, and how they make a model and its data."""

import argparse
import itertools
import os
import warnings
from collections.abc import Sequence

from transformers import PreTrainedModel

from g2g.errors import InputError
from g2g.formats.document import Document, Span
from g2g.metrics import coreference
from g2g.nn.precision import uses_bfloat16
from g2g.nn.refinement import after_each_pass
from g2g.tasks.coref import memory
from g2g.tasks.coref.items import Item
from g2g.tasks.coref.model import CONTEXTS, Coref, CorefConfig
from g2g.tasks.flags import at_least, byte_count, fraction

BEST_BY = "conll"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(
        epochs=10,
        learning_rate=3e-4,
        new_learning_rate=1e-3,
        table_learning_rate=1e-2,
        passes=4,
        training_passes=3,
        terms=["key", "query", "value", "bias"],
    )
    add = parser.add_argument_group("coref").add_argument
    default = " (default: %(default)s)"
    add("--context", choices=CONTEXTS, default="linked", help="how a long document is read" + default)
    add("--memory", type=byte_count, metavar="SIZE", help="such as 8GiB (default: what the device has free)")
    add("--singletons", action=argparse.BooleanOptionalAction, default=True, help="keep and score them")
    add("--segment-length", type=at_least(8), default=256, metavar="N", help="in subwords" + default)
    add("--links", type=at_least(0), default=2, metavar="N", help="from a mention, on each side" + default)
    add(
        "--graph-noise",
        type=fraction,
        default=0.2,
        metavar="RATE",
        help="of links moved in training" + default,
    )


def prepare(
    options: argparse.Namespace, transformer: PreTrainedModel, train: list[Document], dev: list[Document]
) -> tuple[Coref, list[Document], list[Document]]:
    """The model, and its input for the training and the development documents."""
    for flag, documents in (("--train", train), ("--dev", dev)):
        if not any(document.clusters for document in documents):
            raise InputError(f"{flag}: expected coreference annotation, and found no mention")
    if (options.passes > 1 or options.context == "reduced") and min(
        options.passes, options.training_passes
    ) < 2:
        raise InputError(
            "the first pass only finds mentions, so --passes and --training-passes must be 2 or more"
        )
    within = [span for document in train for span in _within_sentences(document)]
    if outside := sum(len(cluster) for document in train for cluster in document.clusters) - len(within):
        warnings.warn(
            f"--train: {outside} mentions cross a sentence's end, where none is found", stacklevel=1
        )
    own = {
        name: getattr(options, name)
        for name in ("context", "singletons", "segment_length", "links", "graph_noise")
    }
    config = CorefConfig(
        transformer=transformer.config.to_dict(),
        passes=options.passes,
        terms=options.terms if options.passes > 1 else [],
        longest_mention=max([CorefConfig.longest_mention, *(len(span.words) for span in within)]),
        **own,
    )
    return Coref(config, transformer), train, dev


def _within_sentences(document: Document) -> list[Span]:
    sentence = [number for number, each in enumerate(document.sentences) for _ in each.words]
    spans = itertools.chain.from_iterable(document.clusters)
    return [span for span in spans if sentence[span.words[0]] == sentence[span.words[-1]]]


def fit_memory(
    model: Coref, train: list[Item], dev: list[Item], batch: int, options: argparse.Namespace
) -> str:
    """Takes the fastest plan that fits, and says which. If none does, the run stops before it starts."""
    limit = options.memory or memory.available(model.device, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    bfloat16 = uses_bfloat16(options.precision, model.device)
    longest, longest_dev = max(train, key=len), max(dev, key=len)
    corpus = memory.CORPUS_WORD * sum(item.size for item in (*train, *dev)) * (model.device.type == "cpu")
    for plan in memory.plans(model.device):
        plan_needs = corpus + memory.estimate(model, batch, bfloat16, plan)
        needed = max(plan_needs, corpus + memory.estimate(model, len(longest_dev), bfloat16, plan, False))
        if needed <= limit:
            plan.apply(model)
            return (
                f"expecting at most {memory.gib(needed)} of {memory.gib(limit)}: layers are "
                f"{'recomputed' if plan.recomputes else 'kept'}, and chunks have {plan.chunk} mentions"
            )
    item = longest if plan_needs > limit else longest_dev
    remedies = {
        "a larger --memory": True,
        "--context windows": model.config.context != "windows",
        "a smaller --batch-tokens": batch > 2 * len(longest),
        "--precision bfloat16": not bfloat16,
        "--freeze-embeddings": not options.freeze_embeddings,
        "a smaller --encoder": True,
    }
    raise InputError(
        f"--memory: the document {item.document.name or repr(item.document.words[0].form + ' ...')} has "
        f"{len(item):,} subwords and needs about {memory.gib(needed)}, but there is {memory.gib(limit)}; try "
        + ", ".join(remedy for remedy, helps in remedies.items() if helps)
    )


def score(model: Coref, gold: Sequence[Document], predicted: Sequence[Document]) -> dict[str, float]:
    """Also the CoNLL F1 after each pass. A document that stopped keeps its last clusters."""
    scores = coreference.score(gold, predicted, model.config.singletons)
    keys, singletons = [document.clusters for document in gold], model.config.singletons
    for number, clusters in after_each_pass([document.history for document in predicted]):
        scores[f"conll_{number}"] = coreference.score_clusters(zip(keys, clusters, strict=True), singletons)[
            "conll"
        ]
    return scores

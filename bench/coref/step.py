"""One optimiser step of coreference on one long document. Run as a process of its own, it prints JSON.

Weights are random, and biased to the worst case: the most mentions that are admitted, all of them linked.
"""

import argparse
import contextlib
import json
import os
import random
import string
import tempfile
import threading
import time
from typing import Any

import torch
from torch import Tensor
from transformers import AutoTokenizer, BertConfig, BertModel
from transformers.utils import logging

from g2g.diagnostics.memory import peak_so_far
from g2g.diagnostics.tiny import save_tiny_encoder
from g2g.formats.document import Document, Sentence, Word, span_of
from g2g.nn import refinement, tables
from g2g.nn.precision import compute_dtype
from g2g.ops import RelationGraph
from g2g.tasks.coref import memory
from g2g.tasks.coref.graph import Link
from g2g.tasks.coref.items import Item
from g2g.tasks.coref.model import Coref, CorefConfig
from g2g.training.trainer import make_optimizer
from g2g_kernels.reference import reference_attention

ENCODERS: dict[str, dict[str, Any]] = {
    "tiny": {"hidden_size": 96, "num_hidden_layers": 2, "intermediate_size": 384},
    "6 x 384": {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
    "12 x 768": {},
}
PASSES = 3
_SENTENCE, _SEGMENT = 18, 256  # Fourteen sentences and two special tokens make a segment of 254.


def make_model(size: str) -> Coref:
    torch.manual_seed(0)
    config = CorefConfig(passes=PASSES, terms=["key", "query", "value", "bias"], longest_mention=80)
    model = Coref(config, BertModel(BertConfig(**ENCODERS[size])))
    with tempfile.TemporaryDirectory() as folder:
        save_tiny_encoder(folder)
        model.tokenizer = AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        model.mentions.pairs.weight.normal_(std=0.004)
        model.mentions.by_length += 4
        model.antecedents.output.bias += 4
    return model.train()


def make_item(model: Coref, subwords: int) -> Item:
    """Every word is one subword, and every seventh begins a gold mention."""
    rng, segments = random.Random(0), -(-subwords // (_SEGMENT // _SENTENCE * _SENTENCE + 2))
    words = [Word(rng.choice(string.ascii_lowercase)) for _ in range(subwords - 2 * segments)]
    document = Document([Sentence(words[at : at + _SENTENCE]) for at in range(0, len(words), _SENTENCE)])
    document.clusters = [[] for _ in range(50)]
    for first in range(0, len(words) - 3, 7):
        rng.choice(document.clusters).append(span_of(words, first, first + rng.randint(1, 3)))
    return model.make_items([document], [document])[0]


def _dense_form(
    query: Tensor, key: Tensor, value: Tensor, graph: RelationGraph | None, **options: Any
) -> Tensor:
    """The formula as written. To spare it, heads share their tables and a pair has one label."""
    labels = None if graph is None else graph._layout.as_matrix().matrix.clamp(max=len(Link) - 1)
    shared = {name: table[0] for name, table in options.items() if name.startswith("rel_")}
    return reference_attention(query, key, value, labels, **options | shared)


def _stop_beyond(limit: int, device: torch.device) -> None:
    while peak_so_far(device) <= limit:
        time.sleep(0.05)
    print(json.dumps({"fits": False}), flush=True)
    os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=ENCODERS)
    parser.add_argument("subwords", type=int, nargs="+", help="rising, since the peak never falls")
    parser.add_argument("--dense", action="store_true", help="the n x n x d form")
    parser.add_argument("--keep-layers", action="store_true")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--limit", type=float, help="give up beyond so many GiB")
    options = parser.parse_args()
    logging.disable_progress_bar()
    device = options.device
    if options.dense:
        tables.relation_attention = _dense_form
    if options.limit:
        threading.Thread(target=_stop_beyond, args=(options.limit * 2**30, device), daemon=True).start()
    model = make_model(options.size).to(device)
    bfloat16 = compute_dtype(options.precision, device) == torch.bfloat16
    plan = memory.Plan(not options.keep_layers, memory.plans(device)[0].chunk)
    plan.apply(model)
    optimizer, mentions = make_optimizer(model, 1e-6, 1e-6, 1e-6), []

    def one_pass(*args: Any, **kwargs: Any) -> refinement.PassOutput:
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            result = model(*args, **kwargs)
        mentions.append(len(result.graphs[0]))
        return result

    def step(item: Item) -> float:
        start = time.perf_counter()
        for loss in refinement.losses(one_pass, [item], PASSES, contextlib.nullcontext):
            loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        assert norm.isfinite()  # On a GPU, this also waits for the step.
        return time.perf_counter() - start

    for _ in range(2):  # The optimiser's state exists from here on, as in any step but a run's first.
        step(make_item(model, 64))
    base = peak_so_far(device)
    for subwords in options.subwords:
        seconds = step(item := make_item(model, subwords))
        row = {"size": options.size, "n": len(item), "fits": True, "step_seconds": round(seconds, 3)}
        row |= {
            "bytes": peak_so_far(device),
            "base_bytes": base,
            "mentions": mentions[-1],
            "bfloat16": bfloat16,
        }
        print(json.dumps(row | {"estimate": memory.estimate(model, len(item), bfloat16, plan)}), flush=True)


if __name__ == "__main__":
    main()

"""An estimate of training's peak memory, and the settings that keep it within a limit."""

import ctypes
import os
import platform
from dataclasses import dataclass
from typing import TYPE_CHECKING

import psutil
import torch

from g2g.errors import InputError
from g2g.nn.precision import compute_dtype
from g2g.tasks.coref import CorefOptions
from g2g.tasks.coref.antecedents import CHUNKS
from g2g.tasks.coref.items import Item

if TYPE_CHECKING:
    from g2g.tasks.coref.model import Coref

_M_MMAP_THRESHOLD = -3
_RUNTIME = {"cpu": 800 * 2**20, "cuda": 256 * 2**20}  # the libraries, or their workspaces
_SCORERS, _CHUNKED_MENTION = 20_000, 300_000  # bytes for a subword, and for a mention in a chunk
_SLACK = 1.25  # Allocators leave holes.
_HOLES, _MOST_HOLES = 1.5, 2**30  # more in a CPU's heap, which batches of many lengths break up
CORPUS_WORD = 600  # bytes of main memory for each word that was read


@dataclass(frozen=True)
class Plan:
    recomputes: bool  # each layer in backward, which takes about a third more time
    chunk: int

    def apply(self, model: "Coref") -> None:
        model.antecedents.chunk = self.chunk
        if self.recomputes:
            for encoder in model.encoders():
                encoder.recompute_layers()
            if model.device.type == "cpu" and platform.libc_ver()[0] == "glibc":
                # By default, blocks of up to 32 MiB come from a heap whose holes can double the peak.
                ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 7 * 2**20)


def fit(model: "Coref", train: list[Item], dev: list[Item], batch: int, options: CorefOptions) -> str:
    """Takes the fastest plan that fits, and says which. If none does, the run stops before it starts."""
    limit = options.memory or available(model.device, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    is_half = compute_dtype(options.precision, model.device, is_training=True) != torch.float32
    longest, longest_dev = max(train, key=len), max(dev, key=len)
    corpus = CORPUS_WORD * sum(item.size for item in (*train, *dev)) * (model.device.type == "cpu")
    for plan in plans(model.device):
        plan_needs = corpus + estimate(model, batch, is_half, plan)
        needed = max(plan_needs, corpus + estimate(model, len(longest_dev), is_half, plan, False))
        if needed <= limit:
            plan.apply(model)
            return (
                f"expecting at most {gib(needed)} of {gib(limit)}: layers are "
                f"{'recomputed' if plan.recomputes else 'kept'}, and chunks have {plan.chunk} mentions"
            )
    item = longest if plan_needs > limit else longest_dev
    remedies = {
        "a larger --memory": True,
        "--context windows": model.config.context != "windows",
        "a smaller --batch-tokens": batch > 2 * len(longest),
        "--precision bfloat16": not is_half,
        "--freeze-embeddings": not options.freeze_embeddings,
        "a smaller --encoder": True,
    }
    raise InputError(
        f"--memory: the document {item.document.name or repr(item.document.words[0].form + ' ...')} has "
        f"{len(item):,} subwords and needs about {gib(needed)}, but there is {gib(limit)}; try "
        + ", ".join(remedy for remedy, helps in remedies.items() if helps)
    )


def plans(device: torch.device) -> list[Plan]:
    """Fastest first."""
    largest = CHUNKS.get(device.type, CHUNKS["cpu"])
    return [Plan(recomputes, largest // parts) for recomputes in (False, True) for parts in (1, 4)]


def estimate(model: "Coref", subwords: int, is_half: bool, plan: Plan, trains: bool = True) -> int:
    """Bytes, for a batch of so many subwords. Without `trains`, for scoring it between epochs."""
    config, element = model.encoder.transformer.config, 2 if is_half else 4
    width, layers = config.hidden_size, config.num_hidden_layers
    inner = getattr(config, "intermediate_size", 4 * width)
    weights = sum(each.numel() * (16 if each.requires_grad else 4) for each in model.parameters())
    weights += 2 * is_half * sum(each.numel() for each in model.parameters())
    layer = element * (10 * width + 2 * inner) + 8 * width  # what one keeps for backward
    if not trains:
        each_subword = max(layer, _SCORERS)
    else:
        backward = 2 * element * inner + 12 * width
        if plan.recomputes:
            each_subword = 4 * width * (layers + 4) + max(layer + backward, _SCORERS)
        else:
            each_subword = layers * layer + 16 * width + max(backward, 2 * _SCORERS)
    working = subwords * each_subword + _CHUNKED_MENTION * min(plan.chunk, subwords)
    holes = min(_HOLES * working, _MOST_HOLES) * (model.device.type == "cpu")
    return int(_RUNTIME.get(model.device.type, 0) + weights + _SLACK * working + holes)


def available(device: torch.device, processes: int) -> int:
    """For this process, what it already holds included."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return psutil.virtual_memory().available // processes + psutil.Process().memory_info().rss


def gib(count: int) -> str:
    return f"{count / 2**30:.1f} GiB"

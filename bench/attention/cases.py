"""The CPU attention benchmarks: who runs on what."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import flex_attention

from bench import workloads
from g2g.diagnostics import steps
from g2g.diagnostics.alternatives import ALTERNATIVES
from g2g.ops import RelationGraph, relation_attention

THREADS = 2
OURS, FLEX = "g2g", "FlexAttention, no value term"
SDPA, GATHER, NAIVE = ALTERNATIVES
FORWARD, TRAINING = "forward", "forward + backward"
MODES = {FORWARD: steps.forward_step, TRAINING: steps.training_step}

LENGTHS = (512, 1024, 2048, 4096)
SENTENCE_LENGTHS, SENTENCES = (16, 32, 64, 128), 32
VARIANT_LENGTH, DENSE_LENGTH, MEMORY_LENGTH = 2048, 1024, 16384
WINDOW, WINDOW_LENGTHS = 256, (16384, 131072)


@dataclass(frozen=True)
class Case:
    workload: str
    n: int
    contender: str
    mode: str

    def __str__(self) -> str:
        return f"{self.workload}-{self.n}-{self.contender}-{self.mode}"


def cases() -> Iterator[Case]:
    """Contenders on one input are neighbours, so that they meet the machine in the same state."""

    def each(workload: str, n: int, *contenders: str) -> Iterator[Case]:
        for mode in MODES:  # FlexAttention has no backward on a CPU.
            yield from (
                Case(workload, n, name, mode) for name in contenders if name != FLEX or mode == FORWARD
            )

    for n in LENGTHS:
        yield from each("tree", n, OURS, SDPA, FLEX, GATHER, *[NAIVE][: n <= 1024])
        if n == DENSE_LENGTH:
            yield from each("dense", n, OURS, FLEX, GATHER)
        if n == VARIANT_LENGTH:
            yield from each("bfloat16", n, OURS, SDPA)
            yield from each("dropout", n, OURS)
    for n in SENTENCE_LENGTHS:
        yield from each("sentences", n, OURS, SDPA, GATHER, NAIVE)
    yield from (Case("tree", MEMORY_LENGTH, name, TRAINING) for name in (OURS, SDPA))
    for n in WINDOW_LENGTHS:
        yield from each("window", n, OURS)


def arguments(case: Case, n: int) -> dict[str, Any]:
    """`relation_attention`'s keywords for the case's workload at length n."""
    batch = SENTENCES if case.workload == "sentences" else 1
    dtype = torch.bfloat16 if case.workload == "bfloat16" else torch.float32
    given: dict[str, Any] = steps.model_inputs(
        batch, n, workloads.HEADS, workloads.HEAD_SIZE, workloads.NUM_LABELS, dtype
    )
    if case.workload == "sentences":
        given["relations"], given["attn_mask"] = workloads.padded_sentences(batch, n)
    elif case.workload == "dense":
        given["relations"] = RelationGraph.from_dense(workloads.dense_labels(batch, n))
    elif case.workload == "window":
        given |= {"relations": workloads.far_edges(batch, n, n), "window": WINDOW}
    else:
        given["relations"] = workloads.tree_graph(batch, n)
    if case.workload == "dropout":
        given["dropout_p"] = 0.1
    if case.contender not in (OURS, SDPA):
        given["relations"] = given["relations"].to_dense()
    return given


def _flex(
    query: Tensor, key: Tensor, value: Tensor, relations: Tensor, rel_key: Tensor, rel_query: Tensor, **_: Any
) -> Tensor:
    scale = query.shape[3] ** -0.5
    by_query, by_key = scale * query @ rel_key.T, scale * key @ rel_query.T

    def add_terms(score: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        label = relations[b, i, j]
        return score + by_query[b, h, i, label] + by_key[b, h, j, label]

    return _compiled_flex()(query, key, value, add_terms)


@functools.cache
def _compiled_flex() -> Callable[..., Tensor]:
    return torch.compile(flex_attention, dynamic=False)


CONTENDERS: dict[str, Callable[..., Tensor]] = {OURS: relation_attention, FLEX: _flex, **ALTERNATIVES}

"""The GPU attention benchmarks: who runs on what. All are bfloat16, with three tables."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import flex_attention

from bench import workloads
from g2g.ops import RelationGraph, backends, relation_attention

OURS = ("triton", "cuda")
SDPA, FLEX = "SDPA flash", "FlexAttention"
DTYPE = torch.bfloat16


@dataclass(frozen=True)
class Scale:
    heads: int
    tokens: int  # a batch
    tree_lengths: tuple[int, ...]
    dense_lengths: tuple[int, ...]
    document: int
    segment: int


FULL = Scale(workloads.HEADS, 16384, (1024, 2048, 4096, 8192, 16384), (1024, 4096), 131072, 512)
REHEARSAL = Scale(1, 48, (24,), (48,), 96, 32)


@dataclass(frozen=True)
class Case:
    workload: str
    n: int
    contender: str


def cases(scale: Scale, device: torch.device) -> Iterator[Case]:
    """FlexAttention comes last, since it is the likeliest to run out of time."""
    ours = [
        name
        for name in OURS
        if name in backends.NAMES and backends.load(name).why_not(device, DTYPE, workloads.HEAD_SIZE) is None
    ]
    for n in scale.tree_lengths:
        yield from (Case("tree", n, name) for name in (*ours, SDPA))
    yield from (Case("dropout", scale.tree_lengths[0], name) for name in (*ours, SDPA))
    for workload in ("segments", "far edges"):
        yield from (Case(workload, scale.document, name) for name in ours)
    yield from (Case("dense", n, name) for n in scale.dense_lengths for name in ("triton", SDPA))
    yield from (Case("dense", n, FLEX) for n in scale.dense_lengths)
    yield from (Case("tree", n, FLEX) for n in scale.tree_lengths)


def arguments(case: Case, scale: Scale, device: torch.device) -> dict[str, Any]:
    """Query, key and value are stored token by token, as a model's projections leave them."""
    n, batch, size = case.n, max(1, scale.tokens // case.n), workloads.HEAD_SIZE
    torch.manual_seed(0)
    given: dict[str, Any] = {
        name: torch.randn(batch, n, scale.heads, size, dtype=DTYPE, device=device).transpose(1, 2)
        for name in ("query", "key", "value")
    }
    if case.workload == "dropout":
        given["dropout_p"] = 0.1
    if case.contender == SDPA:
        return given
    for name in ("rel_key", "rel_query", "rel_value"):
        given[name] = 0.5 * torch.randn(workloads.NUM_LABELS, size, device=device)
    if case.workload in ("tree", "dropout"):
        given["relations"] = workloads.tree_graph(batch, n).to(device)
    elif case.workload == "dense":
        given["relations"] = RelationGraph.from_dense(workloads.dense_labels(batch, n).to(device))
    else:
        given["segments"] = torch.arange(n, device=device)[None] // scale.segment
        if case.workload == "far edges":
            given["relations"] = workloads.far_edges(batch, n, 4 * n).to(device)
    if case.contender == FLEX:
        given["relations"] = given["relations"].to_dense().byte()
        del given["rel_value"]
    return given


def contender(name: str) -> Callable[..., Tensor]:
    return {SDPA: _flash, FLEX: _flex}.get(name, functools.partial(relation_attention, backend=name))


def _flash(**inputs: Any) -> Tensor:
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION if inputs["query"].is_cuda else SDPBackend.MATH):
        return torch.nn.functional.scaled_dot_product_attention(**inputs)


def _flex(
    query: Tensor, key: Tensor, value: Tensor, relations: Tensor, rel_key: Tensor, rel_query: Tensor
) -> Tensor:
    """The two score terms. It cannot express the value term."""
    scale = query.shape[3] ** -0.5
    by_query, by_key = query.float() @ (scale * rel_key.T), key.float() @ (scale * rel_query.T)

    def add_terms(score: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        label = relations[b, i, j].int()
        return score + by_query[b, h, i, label] + by_key[b, h, j, label]

    return _compiled_flex(query.is_cuda)(query, key, value, add_terms)


@functools.cache
def _compiled_flex(for_gpu: bool) -> Callable[..., Tensor]:
    return torch.compile(flex_attention, dynamic=False, backend="inductor" if for_gpu else "eager")

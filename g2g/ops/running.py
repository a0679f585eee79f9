"""From checked arguments to a back end: the one form that back ends take, and the buffers that they fill.

This runs on every call, and on one short sentence it would outlast the kernels if each tensor met every
conversion. So a conversion that would change nothing is not asked of torch.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from g2g.ops import backends, checks, positions
from g2g_kernels import edge_weights
from g2g_kernels.call import NO_POSITIONS, Backend, Call, Gradients, PositionTables, Tables
from g2g_kernels.layout import UNCHECKED, Layout, from_labels

# A call's tensors, as the caller gave them or None: query, key, value, and these.
Tensors = Sequence[Any]
TABLES, POSITION_TABLES, MASK, POSITION_LABELS = slice(3, 8), slice(8, 12), 12, 13
NUM_DIFFERENTIABLE = MASK + 1


class Settings(NamedTuple):
    """The rest of a call."""

    layout: Layout | None
    segments: Tensor | None  # their bounds
    seed: Tensor | None
    segment_span: int
    window: int | None
    edges_only: bool
    is_causal: bool
    scale: float | None
    dropout_p: float
    backend: str
    mask_needs_grad: bool


def forward(tensors: Tensors, backend: Backend, call: Call) -> tuple[Tensor, Tensor]:
    """The output, and the `stats` that backward needs. The last two arguments come from `prepare`."""
    if call.position_labels is not None and not call.position_labels.is_meta:
        positions.check_range(tensors[POSITION_LABELS], call.positions.num_rows)
    out, stats = allocate_outputs(tensors[0], tensors[2])
    if not _has_work(call):
        return out.zero_(), stats.zero_()
    backend.forward(call, out, stats)
    return out, stats


def backward(
    grad_out: Tensor,
    out: Tensor,
    stats: Tensor,
    tensors: Tensors,
    settings: Settings,
    backend: Backend,
    call: Call,
) -> list[Tensor | None]:
    """For each differentiable tensor, its gradient or None."""
    query, key, value = (
        empty_like_heads(tensors[0]),
        empty_like_heads(tensors[1]),
        empty_like_heads(tensors[2]),
    )
    tables = Tables._make([x if x is None else torch.empty_like(x) for x in call.tables])
    by_position = NO_POSITIONS
    if call.position_labels is not None:
        by_position = PositionTables._make([x if x is None else torch.empty_like(x) for x in call.positions])
    mask = stats.new_zeros(call.mask.shape) if settings.mask_needs_grad and call.mask is not None else None
    grads = Gradients(query, key, value, tables, mask, by_position)
    if _has_work(call):
        backend.backward(call, _unit_stride(out), stats.contiguous(), _unit_stride(grad_out), grads)
    else:
        query, key, value = query.zero_(), key.zero_(), value.zero_()
        grads.zero_tables()
    given = zip((*tables, *by_position, mask), tensors[3:], strict=False)
    return [query, key, value, *[grad if grad is None else _like(grad, x) for grad, x in given]]


def weigh_edges(tensors: Tensors, settings: Settings) -> Tensor:
    """float32 [H, E]."""
    backend, call = prepare(tensors, settings, keeps_graph=True)
    if call.graph is not None and _has_work(call):
        return edge_weights.compute(backend, call, _sum_dtype(call.query)).float()
    num_edges = 0 if call.graph is None else call.graph.num_edges
    return call.query.new_zeros((call.query.shape[1], num_edges), dtype=torch.float32)


def allocate_outputs(query: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    batch, heads, length, _ = query.shape
    stats = query.new_empty(batch, heads, length, 2, dtype=_sum_dtype(query))
    return empty_like_heads(query, value.shape[3]), stats


def empty_like_heads(x: Tensor, width: int | None = None) -> Tensor:
    """[B, H, N, width], stored token by token if x is, so that merging the heads copies nothing."""
    batch, heads, length, size = x.shape
    width = size if width is None else width
    _, head_stride, token_stride, _ = x.stride()
    if head_stride < token_stride:
        strides = (length * heads * width, width, heads * width, 1)
        return x.new_empty_strided((batch, heads, length, width), strides)
    return x.new_empty(batch, heads, length, width)


def prepare(tensors: Tensors, settings: Settings, keeps_graph: bool = False) -> tuple[Backend, Call]:
    """Makes the checks that need the graph's values too."""
    query, key, value = tensors[:3]
    mask, labels = tensors[MASK:]
    graph, segments, seed, span, window, edges_only, is_causal, scale, dropout_p, name, _ = settings
    _, _, num_queries, size = query.shape
    name = backends.choose(name, query.device, query.dtype, max(size, value.shape[3]))

    dtype = _sum_dtype(query)
    tables, num_labels = _per_head(tensors[TABLES], dtype)
    by_position = NO_POSITIONS
    if labels is not None:
        position_tables, num_rows = _per_head(tensors[POSITION_TABLES], dtype)
        by_position = PositionTables._make(position_tables)
        labels = positions.for_kernels(labels, num_rows) if num_rows else None
    if window is not None and window >= num_queries - 1:
        window = None
    if graph is not None:
        if graph.max_label == UNCHECKED and graph.matrix is not None:
            graph = from_labels(graph.matrix, copy=False)
        if 0 < num_labels <= graph.max_label:
            first = next(index for index, table in enumerate(tables) if table is not None)
            checks.check_label_fits(graph.max_label, checks.TABLE_NAMES[first], num_labels)
        has_effect = num_labels or keeps_graph or edges_only or window is not None or segments is not None
        if not (graph.num_edges and has_effect):
            graph = None
        elif edges_only or tables[-1] is not None:  # the gate
            graph = graph.as_edge_list()

    return backends.load(name), Call(
        _unit_stride(query),
        _unit_stride(key),
        _unit_stride(value),
        Tables._make(tables),
        graph,
        None if mask is None else _compact_mask(mask, settings.mask_needs_grad),
        None if segments is None else segments.contiguous(),
        window,
        is_causal,
        size**-0.5 if scale is None else scale,
        dropout_p,
        seed,
        span,
        labels,
        by_position,
        edges_only,
    )


def _per_head(tables: Tensors, dtype: torch.dtype) -> tuple[list[Tensor | None], int]:
    """Contiguous [1 or H, rows, width] each, and the fewest rows, or 0. The fourth table is a bias."""
    shaped, num_rows = list(tables), 0
    for index, table in enumerate(tables):
        if table is not None:
            table = table.unsqueeze(-1) if index == 3 else table
            table = table if table.dim() == 3 else table.unsqueeze(0)
            shaped[index] = (table if table.dtype == dtype else table.to(dtype)).contiguous()
            rows = table.shape[1]
            num_rows = num_rows if 0 < num_rows < rows else rows
    return shaped, num_rows


def _like(grad: Tensor, x: Tensor) -> Tensor:
    grad = grad.view_as(x)
    return grad if grad.dtype == x.dtype else grad.to(x.dtype)


def _has_work(call: Call) -> bool:
    return bool(call.query.numel() and call.key.numel()) and not (call.edges_only and call.graph is None)


def _compact_mask(mask: Tensor, needs_grad: bool) -> Tensor:
    """Four dimensions, with those that the caller expanded back at size 1."""
    mask = mask.resolve_neg()
    if mask.dim() == 4 and 0 not in mask.stride():
        return mask
    shape, strides = [*[1] * (4 - mask.dim()), *mask.shape], [*[0] * (4 - mask.dim()), *mask.stride()]
    if not needs_grad:
        shape = [size if stride else min(size, 1) for size, stride in zip(shape, strides, strict=True)]
    return mask.as_strided(shape, strides)


def _sum_dtype(query: Tensor) -> torch.dtype:
    return torch.float64 if query.dtype == torch.float64 else torch.float32


def _unit_stride(x: Tensor) -> Tensor:
    return x if x.stride()[3] == 1 else x.clone(memory_format=torch.contiguous_format)

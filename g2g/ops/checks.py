"""Checks of `relation_attention`'s arguments that need no tensor values, so torch.compile traces them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from g2g.ops import backends
from g2g.ops.positions import RelativePositions
from g2g.ops.segments import Segments
from g2g_kernels.arguments import check_dense, check_device, check_integers, describe
from g2g_kernels.call import PositionTables, Tables
from g2g_kernels.layout import Layout

TABLE_NAMES = tuple(f"rel_{name}" for name in Tables._fields)
POSITION_NAMES = tuple(f"positions.{name}" for name in PositionTables._fields)
_NUMBERS = (float, int, np.number, torch.SymFloat, torch.SymInt, Tensor)
_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def check_options(dropout_p: float, scale: float | None, backend: str) -> None:
    for name, number in (("dropout_p", dropout_p), ("scale", 1.0 if scale is None else scale)):
        if not isinstance(number, _NUMBERS):
            raise TypeError(f"{name}: expected a number, got {describe(number)}")
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"dropout_p: expected a number from 0 to 1, got {dropout_p}")
    if backend != "auto" and backend not in backends.NAMES:
        raise ValueError(f"backend: expected auto, {', '.join(backends.NAMES)}, got {backend!r}")


def check_floats(name: str, tensor: object) -> None:
    check_dense(name, tensor)
    if not isinstance(tensor, Tensor) or tensor.dtype not in _FLOATS:
        raise TypeError(
            f"{name}: expected a floating-point tensor of 16 bits or more, got {describe(tensor)}"
        )


def broadcast_inputs(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> tuple[Tensor, ...]:
    """Checks the three against each other, and expands a batch or head count of 1 as SDPA does."""
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        if tensor.dim() != 4 or tensor.shape[3] == 0:
            raise ValueError(f"{name}: expected shape [B, H, N, D] with D > 0, got {list(tensor.shape)}")
        check_device(name, tensor.device, "query", query.device)
        if tensor.dtype != query.dtype:
            raise TypeError(f"{name}: expected {query.dtype}, as query is, got {tensor.dtype}")
    batch, heads, _, size = query.shape
    key_batch, kv_heads, num_keys, key_size = key.shape
    if key_size != size:
        raise ValueError(f"key: expected head size {size}, as query has, got shape {list(key.shape)}")
    if value.shape[:3] != key.shape[:3]:
        expected = f"[{key_batch}, {kv_heads}, {num_keys}, Dv]"
        raise ValueError(f"value: expected shape {expected} to match key, got {list(value.shape)}")
    if key_batch != batch:
        if key_batch == 1:
            key, value = key.expand(batch, -1, -1, -1), value.expand(batch, -1, -1, -1)
        elif batch == 1:
            query = query.expand(key_batch, -1, -1, -1)
        else:
            raise ValueError(f"key: expected batch size {batch}, as query has, got {key_batch}")
    if kv_heads != heads and kv_heads != 1:
        if heads == 1 and not enable_gqa:
            query = query.expand(-1, kv_heads, -1, -1)
        elif not enable_gqa or kv_heads == 0 or heads % kv_heads:
            expected = f"{heads} heads, as query has, or with enable_gqa=True a divisor of that"
            raise ValueError(f"key: expected {expected}, got {kv_heads}")
    return query, key, value


def check_tables(tables: Tables | PositionTables, query: Tensor, value: Tensor, autocast: bool) -> None:
    names, rows = (TABLE_NAMES, "L") if isinstance(tables, Tables) else (POSITION_NAMES, "T")
    heads, size = query.shape[1], query.shape[3]
    widths = ((size,), (size,), (value.shape[3],), (), (size,))
    num_labels = None
    for name, table, width in zip(names, tables, widths, strict=False):
        if table is None:
            continue
        _check_companion(name, table, query, autocast)
        leading = table.dim() - len(width)
        if (
            leading not in (1, 2)
            or table.shape[leading:] != width
            or (leading == 2 and table.shape[0] != heads and table.shape[0] != 1)
            or table.shape[leading - 1] == 0
        ):
            shared = ", ".join([rows, *map(str, width)])
            expected = f"[{shared}] or [{heads}, {shared}] with {rows} > 0"
            raise ValueError(f"{name}: expected shape {expected}, got {list(table.shape)}")
        if num_labels is not None and table.shape[leading - 1] != num_labels:
            found = table.shape[leading - 1]
            raise ValueError(f"{name}: expected {num_labels} labels, as the other tables have, got {found}")
        num_labels = table.shape[leading - 1]


def check_positions(positions: RelativePositions, query: Tensor, value: Tensor, autocast: bool) -> None:
    if not isinstance(positions, RelativePositions):
        raise TypeError(f"positions: expected RelativePositions, got {describe(positions)}")
    labels = positions.labels
    check_integers("positions.labels", labels, {1: "[2R + 1]"})
    if labels.shape[0] % 2 == 0:
        raise ValueError(f"positions.labels: expected an odd length 2R + 1, got {labels.shape[0]}")
    check_device("positions.labels", labels.device, "query", query.device)
    check_tables(PositionTables(*positions[1:]), query, value, autocast)


def check_label_fits(max_label: int, table_name: str, num_labels: int) -> None:
    if max_label >= num_labels:
        expected = f"labels below {num_labels}, the number of rows in {table_name}"
        raise ValueError(f"relations: expected {expected}, got {max_label}")


def check_graph(shape: Sequence[int], device: torch.device, query: Tensor, key: Tensor) -> None:
    batch, num_queries, num_keys = query.shape[0], query.shape[2], key.shape[2]
    if (shape[0] != batch and shape[0] != 1) or shape[1] != num_queries or shape[2] != num_keys:
        expected = f"[{batch}, {num_queries}, {num_keys}] or [{num_queries}, {num_keys}]"
        raise ValueError(f"relations: expected shape {expected}, got {list(shape)}")
    check_device("relations", device, "query", query.device)


def check_graph_has_weights(layout: Layout | None, query: Tensor) -> None:
    if layout is None:
        raise ValueError("return_edge_weights: expected relations to weigh, got None")
    if layout.shape[0] != query.shape[0]:
        expected = f"a graph for each of the {query.shape[0]} items with return_edge_weights=True"
        raise ValueError(f"relations: expected {expected}, got {layout.shape[0]}")


def check_mask(mask: Tensor, query: Tensor, key: Tensor, autocast: bool) -> None:
    check_dense("attn_mask", mask)
    if not isinstance(mask, Tensor) or not (mask.dtype == torch.bool or mask.is_floating_point()):
        raise TypeError(f"attn_mask: expected a bool or floating-point tensor, got {describe(mask)}")
    if mask.dtype != torch.bool:
        _check_companion("attn_mask", mask, query, autocast)
    check_device("attn_mask", mask.device, "query", query.device)
    full = [*query.shape[:3], key.shape[2]]
    if mask.dim() > 4 or any(
        got != size and got != 1 for got, size in zip(mask.shape[::-1], full[::-1], strict=False)
    ):
        raise ValueError(f"attn_mask: expected a shape that broadcasts to {full}, got {list(mask.shape)}")


def check_locality(
    window: int | None, segments: Segments | None, edges_only: bool, query: Tensor, key: Tensor
) -> None:
    batch, length = query.shape[0], query.shape[2]
    name = "window" if segments is None else "segments"
    if edges_only:
        raise ValueError(f"{name}: expected None with edges_only=True, under which no pair is near")
    if key.shape[2] != length:
        raise ValueError(f"{name}: expected self-attention, got {length} queries and {key.shape[2]} keys")
    if window is not None:
        if isinstance(window, bool) or not isinstance(window, (int, np.integer, torch.SymInt)):
            raise TypeError(f"window: expected an int, got {describe(window)}")
        if window < 0:
            raise ValueError(f"window: expected 0 or more, got {window}")
    if segments is not None:
        check_device("segments", segments._bounds.device, "query", query.device)
        if (segments.shape[0] != batch and segments.shape[0] != 1) or segments.shape[1] != length:
            raise ValueError(f"segments: expected shape [{batch}, {length}], got {list(segments.shape)}")


def _check_companion(name: str, tensor: Tensor, query: Tensor, autocast: bool) -> None:
    check_floats(name, tensor)
    check_device(name, tensor.device, "query", query.device)
    if tensor.dtype not in (query.dtype, torch.float32) and (not autocast or tensor.dtype == torch.float64):
        raise TypeError(f"{name}: expected torch.float32 or query's {query.dtype}, got {tensor.dtype}")

"""The torch.library ops: schemas, shapes, autograd, and the hand-over to a back end.

`torch.library.custom_op` would be shorter, but its first call imports the compiler, at 150 MiB.
Both ops take the same flat arguments; backward takes grad_out, out and stats before them.
"""

import dataclasses
import functools
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from g2g.ops import backends, checks
from g2g.ops.positions import RelativePositions, check_range, for_kernels
from g2g.ops.segments import Segments
from g2g_kernels.call import Backend, Call, Gradients, PositionTables, Tables
from g2g_kernels.edge_weights import edge_weights
from g2g_kernels.layout import UNCHECKED, Layout, from_labels

_LAYOUT_TENSORS = [field.name for field in dataclasses.fields(Layout) if field.default is None]
_TABLES = [name.replace(".", "_") for name in (*checks.TABLE_NAMES, *checks.POSITION_NAMES)]
_OPTIONAL_TENSORS = [*_TABLES, "mask", "position_labels", "segments", "seed", *_LAYOUT_TENSORS]
_NUM_TENSORS = 3 + len(_OPTIONAL_TENSORS)
_NUM_DIFFERENTIABLE = 13  # query, key, value, the tables and the mask
_ARGUMENTS = (
    f"Tensor query, Tensor key, Tensor value, {', '.join(f'Tensor? {name}' for name in _OPTIONAL_TENSORS)}, "
    "SymInt num_graphs, SymInt num_edges, SymInt max_label, SymInt segment_span, SymInt? window, "
    "bool edges_only, bool is_causal, float? scale, float dropout_p, str backend, bool mask_needs_grad"
)
_NO_GRAPH = (*[None] * len(_LAYOUT_TENSORS), 0, 0, 0)

# An unchecked label matrix is read by the host, which a CUDA graph cannot replay.
_TAGS = [torch.Tag.cudagraph_unsafe]

torch.library.define("g2g::relation_attention", f"({_ARGUMENTS}) -> (Tensor, Tensor)", tags=_TAGS)
torch.library.define(
    "g2g::relation_attention_backward",
    f"(Tensor grad_out, Tensor out, Tensor stats, {_ARGUMENTS}) -> Tensor[]",
    tags=_TAGS,
)
torch.library.define("g2g::edge_weights", f"({_ARGUMENTS}) -> Tensor", tags=_TAGS)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    tables: Tables,
    positions: RelativePositions | None,
    mask: Tensor | None,
    segments: Segments | None,
    seed: Tensor | None,
    layout: Layout | None,
    return_edge_weights: bool,
    *options: Any,
) -> Any:
    """Flattens checked arguments. `options` are those of the schema from window to backend."""
    graph = (
        _NO_GRAPH
        if layout is None
        else (*layout.tensors, layout.shape[0], layout.num_edges, layout.max_label)
    )
    mask_needs_grad = mask is not None and mask.requires_grad and torch.is_grad_enabled()
    bounds, span = (None, 0) if segments is None else (segments._bounds, segments._span)
    labels, *position_tables = (None,) * 5 if positions is None else positions
    floats = (query, key, value, *tables, *position_tables, mask)
    args = (*floats, labels, bounds, seed, *graph, span, *options, mask_needs_grad)
    out = _attend(args)
    if not return_edge_weights:
        return out
    detached = [None if x is None else x.detach() for x in floats]
    return out, torch.ops.g2g.edge_weights.default(*detached, *args[_NUM_DIFFERENTIABLE:-1], False)


def _attend(args: tuple[Any, ...]) -> Tensor:
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return torch.ops.g2g.relation_attention.default(*args)[0]
    if torch._C._are_functorch_transforms_active():
        return _Transformable.apply(*args)[0]
    if torch.is_grad_enabled() or _has_tangent(args):  # The bare op would drop a tangent without a word.
        return _RelationAttention.apply(*args)[0]
    return torch.ops.g2g.relation_attention.default(*args)[0]


class _RelationAttention(torch.autograd.Function):
    """The op's registered autograd formula, without torch's wrapper for it. That wrapper's time is quadratic
    in the number of arguments, and as long as the kernels' own on a few sentences."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> tuple[Tensor, Tensor]:
        output = torch.ops.g2g.relation_attention.default(*args)
        _save(ctx, args, output)
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return _differentiate(ctx, *grads)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> NoReturn:
        raise NotImplementedError(
            "relation attention has no forward-mode derivative, which jvp, jacfwd and hessian need"
        )


class _Transformable(_RelationAttention):
    """The same in the form that `torch.func` needs, where each call pays for binding a signature."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*args: Any) -> tuple[Tensor, Tensor]:
        return torch.ops.g2g.relation_attention.default(*args)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        _save(ctx, inputs, output)
        ctx.save_for_forward(*output, *inputs[:_NUM_TENSORS])  # The generated rule expects the same in both.


class _FirstDerivative(torch.autograd.Function):
    """Ties gradients to all that they depend on, so that no second derivative can pass them by.

    `once_differentiable` ties them to grad_out alone, and then the other paths count as zero.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(*args: Any) -> tuple[Tensor, ...]:
        return tuple(torch.ops.g2g.relation_attention_backward.default(*args))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> NoReturn:
        raise NotImplementedError("relation attention has no second derivative: cannot differentiate twice")

    jvp = backward


def _has_tangent(args: tuple[Any, ...]) -> bool:
    floats = (x for x in args[:_NUM_DIFFERENTIABLE] if x is not None)
    return any(forward_ad.unpack_dual(x).tangent is not None for x in floats)


def _map_in_turn(op: Any, info: Any, dims: tuple[int | None, ...], *args: Any) -> tuple[Any, Any]:
    """The rule for `vmap`: one call for each index, since any table may vary along the mapped dimension."""
    results = [
        op(*(x if dim is None else x.select(dim, index) for x, dim in zip(args, dims, strict=False)))
        for index in range(info.batch_size)
    ]
    if isinstance(results[0], Tensor):
        return torch.stack(results), 0
    sequence = type(results[0])
    return sequence(map(torch.stack, zip(*results, strict=True))), sequence(0 for _ in results[0])


def _forward(*args: Any) -> tuple[Tensor, Tensor]:
    out, stats = _allocate_outputs(*args)
    backend, call = _prepare(*args)
    if call.position_labels is not None and not call.position_labels.is_meta:
        check_range(args[_NUM_DIFFERENTIABLE], call.positions.num_rows)
    if _has_work(call):
        backend.forward(call, out, stats)
        return out, stats
    return out.zero_(), stats.zero_()


def _backward(grad_out: Tensor, out: Tensor, stats: Tensor, *args: Any) -> list[Tensor]:
    backend, call = _prepare(*args)
    query, key, value = (_empty_like_heads(x, x.shape[3]) for x in args[:3])
    tables = Tables(*(None if table is None else torch.empty_like(table) for table in call.tables))
    positions = PositionTables(*(None if x is None else torch.empty_like(x) for x in call.positions))
    mask = stats.new_zeros(call.mask.shape) if args[-1] and call.mask is not None else None
    grads = Gradients(query, key, value, tables, mask, positions)
    if _has_work(call):
        backend.backward(call, _unit_stride(out), stats.contiguous(), _unit_stride(grad_out), grads)
    else:
        query, key, value = query.zero_(), key.zero_(), value.zero_()
        grads.zero_tables()
    given = zip((*tables, *positions, mask), args[3:_NUM_DIFFERENTIABLE], strict=True)
    return [query, key, value, *(grad.view(x.shape).to(x.dtype) for grad, x in given if grad is not None)]


def _has_work(call: Call) -> bool:
    return bool(call.query.numel() and call.key.numel()) and not (call.edges_only and call.graph is None)


def _edge_weights(*args: Any) -> Tensor:
    backend, call = _prepare(*args, keep_graph=True)
    if call.graph is None or not _has_work(call):
        return call.query.new_zeros(
            (call.query.shape[1], call.graph.num_edges if call.graph else 0), dtype=torch.float32
        )
    return edge_weights(backend, call, _sum_dtype(call.query)).float()


def _allocate_edge_weights(query: Tensor, *args: Any) -> Tensor:
    num_edges = args[_NUM_TENSORS]
    if num_edges == UNCHECKED:
        num_edges = torch.library.get_ctx().new_dynamic_size()
    return query.new_empty((query.shape[1], num_edges), dtype=torch.float32)


def _allocate_outputs(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    stats = query.new_empty((*query.shape[:3], 2), dtype=_sum_dtype(query))
    return _empty_like_heads(query, value.shape[3]), stats


def _allocate_gradients(grad_out: Tensor, out: Tensor, stats: Tensor, *args: Any) -> list[Tensor]:
    inputs = [x for x in _differentiable(args) if x is not None]
    return [_empty_like_heads(x, x.shape[3]) for x in inputs[:3]] + [x.new_empty(x.shape) for x in inputs[3:]]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:_NUM_TENSORS])
    ctx.options = inputs[_NUM_TENSORS:]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad_out: Tensor | None, _: Tensor | None) -> tuple[Tensor | None, ...]:
    out, stats, *tensors = ctx.saved_tensors
    args = (*tensors, *ctx.options)
    if grad_out is None:
        return (None,) * len(args)
    is_recorded = torch.is_grad_enabled() or _has_tangent((grad_out,))  # as under create_graph=True
    backward = _FirstDerivative.apply if is_recorded else _FirstDerivative.forward
    computed = iter(backward(grad_out, out, stats, *args))
    grads = [None if x is None else next(computed) for x in _differentiable(args)]
    return (*grads, *[None] * (len(args) - len(grads)))


def _differentiable(args: tuple[Any, ...]) -> tuple[Tensor | None, ...]:
    return args[: _NUM_DIFFERENTIABLE if args[-1] else _NUM_DIFFERENTIABLE - 1]


def _prepare(
    query: Tensor, key: Tensor, value: Tensor, *args: Any, keep_graph: bool = False
) -> tuple[Backend, Call]:
    """Makes the checks that need values, and brings the arguments into the one form that back ends take."""
    mask, labels, segments, seed, *graph_tensors = args[9 : _NUM_TENSORS - 3]
    num_graphs, num_edges, max_label, segment_span, *options = args[_NUM_TENSORS - 3 :]
    window, edges_only, is_causal, scale, dropout_p, name, mask_needs_grad = options
    _, _, num_queries, size = query.shape
    needs = ("positions",) * (labels is not None) + ("edges_only",) * edges_only
    needs += ("mask_gradient",) * mask_needs_grad
    name = backends.choose(name, query.device, query.dtype, max(size, value.shape[3]), needs)

    graph = Layout((num_graphs, num_queries, key.shape[2]), num_edges, max_label, *graph_tensors)
    if max_label == UNCHECKED and graph.matrix is not None:
        graph = from_labels(graph.matrix, copy=False)
    dtype = _sum_dtype(query)
    tables, positions = Tables(*_per_head(args[:5], dtype)), PositionTables(*_per_head(args[5:9], dtype))
    for table_name, table in zip(checks.TABLE_NAMES, tables, strict=True):
        if table is not None:
            checks.check_label_fits(graph.max_label, table_name, table.shape[1])
    num_rows = 0 if labels is None else positions.num_rows
    if tables.gate is not None or edges_only:
        graph = graph.as_edge_list()
    if window is not None and window >= num_queries - 1:
        window = None
    is_local = edges_only or window is not None or segments is not None
    has_effect = keep_graph or is_local or any(table is not None for table in tables)

    return backends.load(name), Call(
        query=_unit_stride(query),
        key=_unit_stride(key),
        value=_unit_stride(value),
        tables=tables,
        graph=graph if graph.num_edges and has_effect else None,
        mask=None if mask is None else _compact_mask(mask, mask_needs_grad),
        segments=None if segments is None else segments.contiguous(),
        window=window,
        is_causal=is_causal,
        scale=size**-0.5 if scale is None else scale,
        dropout_p=dropout_p,
        seed=seed,
        segment_span=segment_span,
        position_labels=for_kernels(labels, num_rows) if num_rows else None,
        positions=positions,
        edges_only=edges_only,
    )


def _per_head(tables: tuple[Tensor | None, ...], dtype: torch.dtype) -> list[Tensor | None]:
    """Contiguous [1 or H, rows, width]. The fourth table is a bias."""
    shaped = []
    for index, table in enumerate(tables):
        if table is not None:
            table = table.unsqueeze(-1) if index == 3 else table
            table = (table if table.dim() == 3 else table.unsqueeze(0)).to(dtype).contiguous()
        shaped.append(table)
    return shaped


def _compact_mask(mask: Tensor, needs_grad: bool) -> Tensor:
    """Four dimensions, with those that the caller expanded back at size 1."""
    shape, strides = [*[1] * (4 - mask.dim()), *mask.shape], [*[0] * (4 - mask.dim()), *mask.stride()]
    if not needs_grad:
        shape = [size if stride else min(size, 1) for size, stride in zip(shape, strides, strict=True)]
    return mask.as_strided(shape, strides)


def _sum_dtype(query: Tensor) -> torch.dtype:
    return torch.float64 if query.dtype == torch.float64 else torch.float32


def _unit_stride(x: Tensor) -> Tensor:
    return x if x.stride(3) == 1 else x.clone(memory_format=torch.contiguous_format)


def _empty_like_heads(x: Tensor, width: int) -> Tensor:
    """[B, H, N, width], stored token by token if x is, so that merging the heads copies nothing."""
    batch, heads, length, _ = x.shape
    if x.stride(1) < x.stride(2):
        return x.new_empty_strided(
            (batch, heads, length, width), (length * heads * width, width, heads * width, 1)
        )
    return x.new_empty((batch, heads, length, width))


torch.library.impl("g2g::relation_attention", "default", _forward)
torch.library.impl("g2g::relation_attention_backward", "default", _backward)
torch.library.impl("g2g::edge_weights", "default", _edge_weights)
torch.library.register_fake("g2g::edge_weights", _allocate_edge_weights)
torch.library.register_fake("g2g::relation_attention", _allocate_outputs)
torch.library.register_fake("g2g::relation_attention_backward", _allocate_gradients)
torch.library.register_autograd("g2g::relation_attention", _differentiate, setup_context=_save)
for _op in (
    torch.ops.g2g.relation_attention.default,
    torch.ops.g2g.relation_attention_backward.default,
    torch.ops.g2g.edge_weights.default,
):
    torch.library.register_vmap(_op, functools.partial(_map_in_turn, _op))

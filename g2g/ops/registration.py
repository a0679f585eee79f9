"""The torch.library ops: their schemas, shapes, autograd formula and rule for vmap.

`torch.library.custom_op` would be shorter, but its first call imports the compiler, at 150 MiB.
All three ops take the same flat arguments; backward takes grad_out, out and stats before them.
"""

import dataclasses
import functools
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from g2g.ops import checks, running
from g2g.ops.running import Settings, Tensors
from g2g_kernels.layout import UNCHECKED, Layout

_LAYOUT_TENSORS = [field.name for field in dataclasses.fields(Layout) if field.default is None]
_TABLES = [name.replace(".", "_") for name in (*checks.TABLE_NAMES, *checks.POSITION_NAMES)]
_OPTIONAL_TENSORS = [*_TABLES, "mask", "position_labels", "segments", "seed", *_LAYOUT_TENSORS]
NUM_TENSORS = 3 + len(_OPTIONAL_TENSORS)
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


def flatten(tensors: Tensors, settings: Settings) -> tuple[Any, ...]:
    layout, segments, seed, *options = settings
    if layout is None:
        return (*tensors, segments, seed, *_NO_GRAPH, *options)
    sizes = (layout.shape[0], layout.num_edges, layout.max_label)
    return (*tensors, segments, seed, *layout.tensors, *sizes, *options)


def _unflatten(args: tuple[Any, ...]) -> tuple[Tensors, Settings]:
    tensors = args[: running.POSITION_LABELS + 1]
    segments, seed, *graph = args[len(tensors) : NUM_TENSORS]
    num_graphs, num_edges, max_label, *options = args[NUM_TENSORS:]
    layout = Layout((num_graphs, args[0].shape[2], args[1].shape[2]), num_edges, max_label, *graph)
    return tensors, Settings(layout, segments, seed, *options)


def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:NUM_TENSORS])
    ctx.options = inputs[NUM_TENSORS:]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def differentiate(ctx: Any, grad_out: Tensor | None, _: Tensor | None) -> tuple[Tensor | None, ...]:
    out, stats, *tensors = ctx.saved_tensors
    args = (*tensors, *ctx.options)
    grads = [] if grad_out is None else gradients(grad_out, out, stats, args)
    return (*grads, *[None] * (len(args) - len(grads)))


def gradients(grad_out: Tensor, out: Tensor, stats: Tensor, args: tuple[Any, ...]) -> list[Tensor | None]:
    """`running.backward`, through the dispatcher."""
    is_recorded = torch.is_grad_enabled() or forward_ad.unpack_dual(grad_out).tangent is not None
    backward = _FirstDerivative.apply if is_recorded else _FirstDerivative.forward
    computed = iter(backward(grad_out, out, stats, *args))
    return [None if x is None else next(computed) for x in _differentiable(args)]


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


def _differentiable(args: tuple[Any, ...]) -> tuple[Tensor | None, ...]:
    return (*args[: running.MASK], args[running.MASK] if args[-1] else None)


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
    tensors, settings = _unflatten(args)
    return running.forward(tensors, *running.prepare(tensors, settings))


def _backward(grad_out: Tensor, out: Tensor, stats: Tensor, *args: Any) -> list[Tensor]:
    tensors, settings = _unflatten(args)
    grads = running.backward(grad_out, out, stats, tensors, settings, *running.prepare(tensors, settings))
    return [grad for grad in grads if grad is not None]


def _edge_weights(*args: Any) -> Tensor:
    return running.weigh_edges(*_unflatten(args))


def _allocate_outputs(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return running.allocate_outputs(query, value)


def _allocate_gradients(grad_out: Tensor, out: Tensor, stats: Tensor, *args: Any) -> list[Tensor]:
    inputs = [x for x in _differentiable(args) if x is not None]
    return [running.empty_like_heads(x) for x in inputs[:3]] + [x.new_empty(x.shape) for x in inputs[3:]]


def _allocate_edge_weights(*args: Any) -> Tensor:
    query, num_edges = args[0], args[NUM_TENSORS + 1]
    if num_edges == UNCHECKED:
        num_edges = torch.library.get_ctx().new_dynamic_size()
    return query.new_empty((query.shape[1], num_edges), dtype=torch.float32)


for _name, _body, _allocate in (
    ("relation_attention", _forward, _allocate_outputs),
    ("relation_attention_backward", _backward, _allocate_gradients),
    ("edge_weights", _edge_weights, _allocate_edge_weights),
):
    _op = getattr(torch.ops.g2g, _name).default
    torch.library.impl(f"g2g::{_name}", "default", _body)
    torch.library.register_fake(_op, _allocate)
    torch.library.register_vmap(_op, functools.partial(_map_in_turn, _op))
torch.library.register_autograd("g2g::relation_attention", differentiate, setup_context=save)

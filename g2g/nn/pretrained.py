"""Gives a `transformers` model relation tables, and the keywords `relations`, `window` and `segments`."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from g2g.nn import positions, saving
from g2g.nn.interface import IMPLEMENTATION, Structure
from g2g.nn.tables import DEFAULT_TERMS, RelationTables
from g2g.ops import RelationGraph
from g2g_kernels.arguments import check_integers, check_labels

Model = TypeVar("Model", bound=PreTrainedModel)
_KEYWORDS = ("relations", "window", "segments")


def add_relations(
    model: Model,
    num_relations: int,
    terms: Sequence[str] = DEFAULT_TERMS,
    *,
    per_head: bool = False,
    tie_key_query: bool = False,
    norm_key: bool = False,
) -> Model:
    """Routes each attention layer through `g2g.ops.relation_attention`, with tables of its own.

    The model is changed in place and returned. It then takes `relations=`, `window=` and `segments=`, and
    `g2g.load` opens what `save_pretrained` writes. Fresh tables leave its output unchanged.

    Args:
        num_relations: the rows of each table: the largest label + 1, since label 0 is "no relation".
        terms: any of "key", "query", "value", "bias" and "gate".
        per_head: a table for each head, rather than one that a layer's heads share.
        tie_key_query: one table for both score terms.
        norm_key: layer normalisation on the key table.
    """
    options = {"per_head": per_head, "tie_key_query": tie_key_query, "norm_key": norm_key}
    layers = _attention_layers(model)
    for layer in layers:
        size = getattr(layer, "head_dim", None) or getattr(layer, "attention_head_size", None)
        heads = model.config.num_attention_heads
        tables = RelationTables(
            num_relations, heads, size or model.config.hidden_size // heads, terms, **options
        )
        weight = next(layer.parameters())
        layer.relation_tables = tables.to(weight.device, torch.promote_types(weight.dtype, torch.float32))

    shared, own = model.config, copy.deepcopy(model.config)  # Other models may have been made from it.
    own._attn_implementation = IMPLEMENTATION
    own.g2g_format_version = saving.FORMAT_VERSION
    own.g2g_relations = {"num_relations": num_relations, "terms": list(terms), **options}
    for module in model.modules():
        if getattr(module, "config", None) is shared:
            vars(module)["config"] = own
        if isinstance(module, PreTrainedModel):
            module.forward = _Forward(module)
    return model


def _attention_layers(model: PreTrainedModel) -> list[nn.Module]:
    name = type(model).__name__
    if not isinstance(model, PreTrainedModel):
        raise TypeError(
            f"model: expected a transformers model, got {name}; add relations before adding adapters"
        )
    if any(isinstance(module, RelationTables) for module in model.modules()):
        raise ValueError(f"this {name} already has relations")
    config = model.config
    if config.is_encoder_decoder or getattr(config, "add_cross_attention", False) or config.sub_configs:
        raise ValueError(f"{name} cannot take relations: it attends over more than one sequence")
    if other_kinds := set(getattr(config, "layer_types", None) or ()) - {
        "full_attention",
        "sliding_attention",
    }:
        raise ValueError(f"{name} cannot take relations: it has layers of {', '.join(sorted(other_kinds))}")

    def uses_interface(module: nn.Module) -> bool:
        code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
        return code is not None and "ALL_ATTENTION_FUNCTIONS" in code.co_names

    if not (layers := [module for module in model.modules() if uses_interface(module)]):
        raise ValueError(
            f"{name} cannot take relations: it does not use the attention interface of transformers"
        )
    return layers


class _Forward:
    """Stands in for a model's `forward`. A hook would not do, since PEFT calls `forward` directly."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model
        self.outer = vars(model).get("forward")  # what another library has put in this place
        _self, *own = inspect.signature(type(model).forward).parameters.values()
        self.positional = [each.name for each in own if each.kind is each.POSITIONAL_OR_KEYWORD]
        # Trainer drops the columns that a signature does not name.
        added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in _KEYWORDS]
        ordered = sorted([*own, *added], key=lambda each: each.kind)
        self.__signature__ = inspect.Signature([each.replace(annotation=each.empty) for each in ordered])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "g2g_structure" not in kwargs:  # Otherwise this is the base model inside one with a head.
            structure = _take_structure(self.model, kwargs)
            given = dict(zip(self.positional, args, strict=False)) | kwargs
            if (position_ids := _positions(self.model, structure.segments, given)) is not None:
                args, kwargs = (), given | {"position_ids": position_ids}
            kwargs["g2g_structure"] = structure
        if self.outer is not None:
            return self.outer(*args, **kwargs)
        return type(self.model).forward(self.model, *args, **kwargs)


def _take_structure(model: PreTrainedModel, kwargs: dict[str, Any]) -> Structure:
    graph, window, segments = (kwargs.pop(name, None) for name in _KEYWORDS)
    if model.config._attn_implementation != IMPLEMENTATION:
        raise ValueError(
            f"attention was switched to {model.config._attn_implementation}, which has no relations"
        )
    for name, value in kwargs.items():
        if isinstance(value, RelationGraph) or name in ("relation", "graph", "segment", "segment_ids"):
            raise TypeError(f"the model would ignore {name}=; it takes {', '.join(_KEYWORDS)}")
    if graph is not None and not isinstance(graph, RelationGraph):
        check_labels("relations", graph)
        graph = graph if torch.compiler.is_compiling() else RelationGraph.from_dense(graph)
    if segments is not None:
        check_integers("segments", segments, {2: "[B, N]"})
    return Structure(graph, window, segments)


def _positions(model: PreTrainedModel, segments: Tensor | None, given: dict[str, Any]) -> Tensor | None:
    """The positions to add to a call, if any."""
    position_ids, mask = given.get("position_ids"), given.get("attention_mask")
    if position_ids is None:
        rows = positions.position_range(model)
        return None if segments is None or rows is None else positions.restarting(segments, mask, rows)
    is_unstated = segments is None and mask is None and not torch.compiler.is_compiling()
    if is_unstated and (position_ids.diff() < 0).any():
        raise ValueError(
            "position_ids restart: pass segments= to keep sequences apart, or attention_mask= to join them"
        )
    return None

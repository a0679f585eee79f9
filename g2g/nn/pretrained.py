"""Gives a `transformers` model relation tables, and the keywords `relations`, `window` and `segments`."""

import inspect
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from g2g.errors import InputError
from g2g.nn import adapters, encoder_decoder, routing, saving, trial
from g2g.nn.adapters import t5
from g2g.nn.recomputation import Recomputation
from g2g.nn.tables import DEFAULT_TERMS, Heads, RelationTables, check_options

Model = TypeVar("Model", bound=PreTrainedModel)
_INTERFACE = "ALL_ATTENTION_FUNCTIONS"
# Saved as the kind of attention. `AutoModel` and `pipeline` quote it in an error, and do not drop the tables.
_OPEN_WITH_LOAD = "relations: open this model with g2g.load"


def add_relations(
    model: Model,
    num_relations: int,
    terms: Sequence[str] = DEFAULT_TERMS,
    *,
    per_head: bool = False,
    tie_key_query: bool = False,
    norm_key: bool = False,
    low_memory: bool = False,
) -> Model:
    """Routes each attention layer through `g2g.ops.relation_attention`, with tables of its own.

    The model is changed in place and returned. It then takes `relations=`, `window=` and `segments=`, and
    `g2g.load` opens what `save_pretrained` writes. Fresh tables leave its output unchanged. In an
    encoder-decoder they enter the encoder.

    Args:
        num_relations: the rows of each table: the largest label + 1, since label 0 is "no relation".
            With 0 the model gets only the fused attention, and plain `transformers` opens what it saves.
        terms: any of "key", "query", "value", "bias" and "gate".
        per_head: a table for each head, rather than one that a layer's heads share.
        tie_key_query: one table for both score terms.
        norm_key: layer normalisation on the key table.
        low_memory: backward recomputes the layers from a few of their inputs, a block of tokens at a time.
            It is not saved with the model.

    Raises:
        InputError: with the reason, if the model would not give its stock output. It is then unchanged.
    """
    name = type(model).__name__
    if not isinstance(model, PreTrainedModel):
        raise TypeError(
            f"model: expected a transformers model, got {name}; add relations before adding adapters"
        )
    if any(isinstance(module, RelationTables) for module in model.modules()):
        raise InputError(f"this {name} already has relations")
    check_options(num_relations, terms, tie_key_query, norm_key)
    part = encoder_decoder.part_with_relations(model)
    try:
        _check_before_trial(part)
        tried, inner = trial.examine(part)
        layers = _attention_layers(part, tried)
    except InputError as error:
        raise InputError(f"{name} cannot take relations: {error}") from error.__cause__

    options = {"per_head": per_head, "tie_key_query": tie_key_query, "norm_key": norm_key}
    for layer, heads in layers.items():
        weight = next(layer.parameters())
        with weight.device:  # While a model is being opened the default is "meta", yet a weight may be real.
            tables = RelationTables(num_relations, heads, terms, **options)
        layer.relation_tables = tables.to(torch.promote_types(weight.dtype, torch.float32))
    routing.route(part, inner)
    if part is not model:
        encoder_decoder.route(model, part)
    if low_memory:
        Recomputation(part).keep_least()
    if num_relations:
        model.config.attn_implementation = _OPEN_WITH_LOAD
    model.config.g2g_format_version = saving.FORMAT_VERSION
    model.config.g2g_relations = {"num_relations": num_relations, "terms": list(terms), **options}
    return model


def _attention_layers(model: PreTrainedModel, tried: dict[nn.Module, Heads] | None) -> dict[nn.Module, Heads]:
    # What the trial cannot run goes by what it declares: an image model, or a decoder's idle cross-attention.
    layers = {
        module: tried[module] if tried and module in tried else _declared_heads(module, model.config)
        for module in model.modules()
        if module in (tried or ()) or _names_interface(module)
    }
    if tried == {} or not layers:
        raise InputError("it does not use the attention interface of transformers")
    if any(getattr(layer, "config", model.config) is not model.config for layer in layers):
        raise InputError("some of its layers have a configuration of their own")
    return layers


def _check_before_trial(model: PreTrainedModel) -> None:
    """Refuses what a few tokens of text would not show, and what is not worth running."""
    config = model.config
    parts = [module for module in model.modules() if isinstance(module, PreTrainedModel)]
    has_towers = any(type(part.config) is not type(config) for part in parts)
    has_decoder = config.is_encoder_decoder and model not in t5.encoders(model)
    if has_decoder or getattr(config, "add_cross_attention", False) or has_towers:
        raise InputError("it attends over more than one sequence")
    if others := set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
        raise InputError(f"it has layers of {', '.join(sorted(others))}")
    kinds = {kind for module in model.modules() if module not in parts for kind in type(module).__mro__}
    uses_interface = any(hasattr(inspect.getmodule(kind), _INTERFACE) for kind in kinds)
    if not uses_interface and not adapters.supply_attention(model):
        raise InputError("it does not use the attention interface of transformers")


def _names_interface(module: nn.Module) -> bool:
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return code is not None and _INTERFACE in code.co_names


def _declared_heads(layer: nn.Module, config: PreTrainedConfig) -> Heads:
    if (number := getattr(config, "num_attention_heads", None)) is None:
        raise InputError("it does not run on token ids alone, and states no number of heads")
    size = getattr(layer, "head_dim", None) or getattr(layer, "attention_head_size", None)
    size = size or config.hidden_size // number
    return Heads(number, size, size)

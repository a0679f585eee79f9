"""Tries a model on a few tokens, to find its attention layers and to see that routing changes no result.

Everything here leaves the model and the random state as they were.
"""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from g2g.errors import InputError
from g2g.nn import adapters, overrides, positions, routing
from g2g.nn.adapters import deberta
from g2g.nn.tables import Heads
from g2g.ops import RelationGraph, relation_attention

_LENGTH = 6
_CHANGED = ("config", "training", "relation_tables", "forward", "generate", overrides.REPLICATE)


class Findings(NamedTuple):
    layers: dict[nn.Module, Heads] | None  # None if the stock model does not run on token ids, as a ViT
    inner: PreTrainedModel | None  # for `routing.route`


def examine(model: PreTrainedModel) -> Findings:
    """Raises `InputError` with the reason if the routed model fails, or differs from the stock one."""
    devices = [weight.device for weight in model.parameters() if not weight.is_meta]
    device = devices[0] if devices else torch.device("cpu")
    forked = [] if device.type == "cpu" else [device]
    with torch.no_grad(), torch.random.fork_rng(forked, device_type=device.type), torch.device("cpu"):
        ids = _ordinary_ids(model).to(device)
        inner = None
        try:
            layers = _find_layers(model, inner, ids[:1])
        except InputError:
            if (inner := _only_inner_model(model)) is None:
                raise
            layers = _find_layers(model, inner, ids[:1])
        if layers and _has_weights(model):
            _compare_with_stock(model, inner, layers, ids)
    return Findings(layers, inner)


def _only_inner_model(model: PreTrainedModel) -> PreTrainedModel | None:
    """The innermost, if the models in this one are nested in a single line."""
    parts = [module for module in model.modules() if isinstance(module, PreTrainedModel)]
    is_one_line = all(parts[-1] in part.modules() for part in parts)
    return parts[-1] if is_one_line and len(parts) > 1 else None


def _ordinary_ids(model: PreTrainedModel) -> Tensor:
    """[2, _LENGTH], with no special token if the vocabulary allows."""
    special = [value for name, value in vars(model.config).items() if name.endswith("_token_id")]
    vocabulary = range(min(getattr(model.config, "vocab_size", None) or 1, 1000))
    ordinary = torch.tensor([token for token in reversed(vocabulary) if token not in special] or [0])
    return ordinary[torch.arange(2 * _LENGTH) % len(ordinary)].view(2, _LENGTH)


def _find_layers(
    model: PreTrainedModel, inner: PreTrainedModel | None, ids: Tensor
) -> dict[nn.Module, Heads] | None:
    layers: dict[nn.Module, Heads] = {}
    no_edges = RelationGraph.from_heads(torch.full_like(ids, -1), torch.zeros_like(ids), 1)

    def note(layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, relations: Any, **_: Any) -> Tensor:
        if relations is None:
            raise InputError(f"it does not pass keywords on to {type(layer).__name__}")
        layers[layer] = Heads(query.shape[1], query.shape[3], value.shape[3])
        return value.new_zeros(*query.shape[:3], value.shape[3])

    for part in dict.fromkeys([model, model.base_model]):  # A head may need more than one row of ids.
        try:
            with _temporarily(model):
                routing.route(model, inner)
                for module in model.modules():
                    vars(module)["relation_tables"] = partial(note, module)
                _run(part, input_ids=ids, relations=no_edges)
            return layers
        except InputError:
            raise
        except Exception as error:
            if _stock_runs(model, part, ids):
                raise _failure(error) from error
    return None


def _stock_runs(model: PreTrainedModel, part: nn.Module, ids: Tensor) -> bool:
    try:
        with _temporarily(model):
            routing.switch_attention(model, "eager")
            _run(part, input_ids=ids)
    except Exception:
        return False
    return True


def _compare_with_stock(
    model: PreTrainedModel, inner: PreTrainedModel | None, layers: Collection[nn.Module], ids: Tensor
) -> None:
    is_real = torch.ones_like(ids)
    is_real[0, :2] = is_real[1, -2:] = 0
    is_half = model.dtype.itemsize < 4 or torch.is_autocast_enabled(ids.device.type)
    packed = {"input_ids": ids.view(1, -1), "segments": (torch.arange(ids.numel()).to(ids) // _LENGTH)[None]}
    if is_half and positions.position_range(model) is None:
        # Rotating by other angles rounds in other ways, which large scores magnify.
        packed["position_ids"] = torch.arange(_LENGTH).repeat(1, 2).to(ids)
    alone = {"input_ids": ids}
    if inner is not None:  # The models around it may require a mask.
        for inputs in (alone, packed):
            inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
    padded = {"input_ids": ids, "attention_mask": is_real}
    cases = {
        "on padded rows": (padded, padded, is_real.bool().flatten()),
        "on segments": (alone, packed, torch.ones_like(ids, dtype=torch.bool).flatten()),
    }
    if deberta.has_convolution(model):  # It refuses segments.
        del cases["on segments"]
    # Eager attention rounds its scores to the model's precision, and the fastest kinds need a GPU.
    is_eager = not model._supports_sdpa or (model.config._attn_implementation == "eager" and not is_half)
    for case, (stock_inputs, inputs, compared) in cases.items():
        witness = _Witness(compared, tolerance=0.2 if is_half else 0.005)
        try:
            with _temporarily(model):
                routing.switch_attention(model, "eager" if is_eager else "sdpa")
                _run_with_hook(model.base_model, layers, witness.record, stock_inputs)
            with _temporarily(model):
                routing.route(model, inner)
                for layer in layers:  # The torch back end has nothing to compile.
                    vars(layer)["relation_tables"] = partial(relation_attention, backend="torch")
                _run_with_hook(model.base_model, layers, witness.check, inputs)
        except InputError:
            raise
        except Exception as error:
            raise _failure(error) from error
        if witness.first_to_differ is not None:
            raise InputError(f"{witness.first_to_differ} would not give the stock result {case}")


class _Witness:
    """Forward hooks that compare two passes, module by module.

    The second pass goes on from the first's results. So rounding cannot add up over the layers, or send a
    token to another expert, and one tolerance serves a model of any depth.
    """

    def __init__(self, compared: Tensor, tolerance: float) -> None:
        self.compared, self.tolerance = compared, tolerance  # `compared` is bool [tokens]
        self.results: list[Tensor] = []
        self.first_to_differ: str | None = None

    def record(self, module: nn.Module, args: Any, output: Any) -> None:
        if (result := self._by_token(output)) is not None:
            self.results.append(result.clone())

    def check(self, module: nn.Module, args: Any, output: Any) -> None:
        if (result := self._by_token(output)) is None:
            return
        expected = self.results.pop(0).reshape(result.shape)
        compared = self.compared.to(result.device)
        ours, stock = (side.flatten(0, 1)[compared].flatten(1).float() for side in (result, expected))
        sizes = stock.norm(dim=1)
        allowed = self.tolerance * sizes.maximum(sizes.median())  # for each token
        if sizes.isfinite().all() and not ((ours - stock).norm(dim=1) <= allowed).all():
            self.first_to_differ = self.first_to_differ or type(module).__name__
        result.copy_(expected)

    def _by_token(self, output: Any) -> Tensor | None:
        result = output if isinstance(output, Tensor) else output[0]
        return result if result.dim() > 2 and result.shape[:2].numel() == len(self.compared) else None


def _run_with_hook(body: nn.Module, layers: Collection[nn.Module], hook: Any, inputs: dict[str, Any]) -> None:
    with ExitStack() as hooks:
        for module in (*layers, body):
            hooks.enter_context(module.register_forward_hook(hook))
        body(**inputs)


def _failure(error: Exception) -> InputError:
    summary = str(error).partition("\n")[0]
    return InputError(f"its own code fails with relation attention ({type(error).__name__}: {summary})")


@contextmanager
def _temporarily(model: PreTrainedModel) -> Iterator[None]:
    """In eval mode, and with all routing undone afterwards."""
    before = [(vars(module), dict(vars(module))) for module in model.modules()]
    try:
        for attributes, _ in before:
            attributes["training"] = False
        yield
    finally:
        for attributes, earlier in before:
            for name in (*_CHANGED, *adapters.CHANGED):
                if name in earlier:
                    attributes[name] = earlier[name]
                else:
                    attributes.pop(name, None)


def _has_weights(model: nn.Module) -> bool:
    """Not so while a saved model is being opened. Offloaded weights come when they are called for."""
    is_offloaded = any(hasattr(module, "_hf_hook") for module in model.modules())
    return is_offloaded or not any(weight.is_meta for weight in model.parameters())


def _run(model: nn.Module, **inputs: Any) -> None:
    if _has_weights(model):
        model(**inputs)
        return
    # Zeros show the layers' shapes as well. All share one block, whose pages take no memory until written.
    absent = {
        name: weight for name, weight in (*model.named_parameters(), *model.named_buffers()) if weight.is_meta
    }
    block = torch.from_numpy(np.zeros(max(weight.nbytes for weight in absent.values()), np.uint8))
    zeros = {
        name: block[: weight.nbytes].view(weight.dtype).view(weight.shape) for name, weight in absent.items()
    }
    torch.func.functional_call(model, zeros, kwargs=inputs)

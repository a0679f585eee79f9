"""Argument checks that the graph and the operations share."""

import torch
from torch import Tensor


def describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a {str(value.dtype).removeprefix('torch.')} tensor of shape {list(value.shape)}"
    return repr(value) if value is None or isinstance(value, int | float | str) else type(value).__name__


def check_dense(name: str, tensor: object) -> None:
    if isinstance(tensor, Tensor) and (tensor.layout != torch.strided or tensor.is_nested):
        kind = "nested" if tensor.is_nested else str(tensor.layout).removeprefix("torch.")
        raise TypeError(f"{name}: expected a dense tensor, got a {kind} one")


def check_integers(name: str, tensor: object, shapes: dict[int, str], hint: str = "") -> None:
    """`shapes` gives the allowed numbers of dimensions, each with its name for the message."""
    check_dense(name, tensor)
    if (
        not isinstance(tensor, Tensor)
        or tensor.is_floating_point()
        or tensor.is_complex()
        or tensor.dtype == torch.bool
    ):
        raise TypeError(f"{name}: expected an integer tensor, got {describe(tensor)}{hint}")
    if tensor.dim() not in shapes:
        raise ValueError(f"{name}: expected shape {' or '.join(shapes.values())}, got {list(tensor.shape)}")


def check_labels(name: str, labels: object) -> None:
    hint = "; a mask or an additive bias goes in attn_mask=" if isinstance(labels, Tensor) else ""
    check_integers(name, labels, {3: "[B, Nq, Nk]", 2: "[Nq, Nk]"}, hint)


def check_device(name: str, device: torch.device, other_name: str, expected: torch.device) -> None:
    if device != expected:
        raise ValueError(f"{name}: expected it on {expected}, as {other_name} is, got {device}")


def check_range(name: str, values: Tensor, start: int, stop: int) -> None:
    if len(outside := values[(values < start) | (values >= stop)]):
        raise ValueError(f"{name}: expected values from {start} to {stop - 1}, got {int(outside[0])}")

"""Whether models compute in bfloat16."""

import contextlib
from collections.abc import Iterable, Iterator

import torch

from g2g.errors import InputError
from g2g_kernels import cpu

CHOICES = ("auto", "float32", "bfloat16")


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    """The automatic choice is bfloat16 where the hardware has instructions for it."""
    if precision not in CHOICES:
        raise InputError(f"precision: expected one of {', '.join(CHOICES)}, got {precision!r}")
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and "avx512_bf16" in cpu.instruction_sets()


@contextlib.contextmanager
def in_float32(weights: Iterable[torch.nn.Parameter]) -> Iterator[None]:
    """For the time being. Each gets its own values back."""
    others = {weight: weight.data for weight in weights if weight.dtype != torch.float32}
    try:
        for weight, values in others.items():
            weight.data = values.float()
        yield
    finally:
        for weight, values in others.items():
            weight.data = values

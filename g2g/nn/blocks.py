"""Runs the parts of an encoder that treat each token alone on a block of tokens at a time, in prediction.

Otherwise each of their intermediate results is as long as the book: it misses the cache, and the operating
system has to supply its pages afresh.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from g2g.nn.overrides import override

BLOCK_TOKENS = {"cpu": 1024, "cuda": 16384}  # On a CPU, more fall out of the cache.
_TOKENWISE = ("SelfOutput", "ModernBertMLP", "GPT2MLP", "FFN", "T5LayerFF")  # ends of class names


def block_tokens(device: torch.device) -> int:
    return BLOCK_TOKENS.get(device.type, 4096)


def run_in_blocks(transformer: nn.Module) -> None:
    """A part that is not known to treat each token alone is left as it is."""
    for module in transformer.modules():
        if hasattr(module, "feed_forward_chunk"):
            override(module, "feed_forward_chunk", _in_blocks)
        elif type(module) is nn.Linear or type(module).__name__.endswith(_TOKENWISE):
            override(module, "forward", _in_blocks)


def _in_blocks(module: nn.Module, method: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """For a method whose arguments and result are all [batch, tokens, width]."""
    first = inputs[0]
    size = block_tokens(first.device)
    if torch.is_grad_enabled() or first.dim() != 3 or first.shape[1] <= 2 * size:
        return method(*inputs)
    whole = None
    for start in range(0, first.shape[1], size):
        part = method(*(tensor[:, start : start + size].contiguous() for tensor in inputs))
        if whole is None:
            whole = part.new_empty(*first.shape[:2], part.shape[2])
        whole[:, start : start + size] = part
    assert whole is not None
    return whole

"""Relation attention as an implementation in the attention interface of `transformers`."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from g2g.ops import RelationGraph

IMPLEMENTATION = "g2g"
_UNSUPPORTED = ("softcap", "s_aux", "position_bias", "output_attentions")


@dataclass
class Structure:
    """What one call of a model shares between its layers."""

    graph: RelationGraph | Tensor | None
    window: int | None
    segments: Tensor | None
    _near_graphs: dict[int, RelationGraph] = field(default_factory=dict)

    def within(self, distance: int) -> tuple[RelationGraph | None, int]:
        """The graph and window of a layer with its own sliding window, which hides edges too."""
        window = distance if self.window is None else min(distance, self.window)
        if self.graph is None:
            return None, window
        if distance not in self._near_graphs:
            graph = RelationGraph.from_dense(self.graph) if isinstance(self.graph, Tensor) else self.graph
            self._near_graphs[distance] = RelationGraph(graph._layout.within(distance), graph._label_sets)
        return self._near_graphs[distance], window


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    is_causal: bool | None = None,
    g2g_structure: Structure | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    if g2g_structure is None:
        raise ValueError(
            f"the graph did not reach {type(module).__name__}: either a part of the model was called on its "
            "own, or this architecture does not pass keywords on to its attention and cannot take relations"
        )
    for name in _UNSUPPORTED:
        if others.get(name) is not None and others[name] is not False:
            raise ValueError(f"{type(module).__name__} uses {name}, which relation attention does not have")
    graph, window, mask = g2g_structure.graph, g2g_structure.window, attention_mask
    is_causal = bool(module.is_causal) if is_causal is None else is_causal
    if mask is not None and mask.dim() == 2:
        mask = mask[:, None, None]
    elif mask is not None:  # A caller's own 4-D mask is the whole truth.
        is_causal, sliding_window = False, None

    num_queries, num_keys = query.shape[2], key.shape[2]
    if is_causal and num_queries != num_keys:  # The queries are the last positions; a cache holds the rest.
        positions = torch.arange(num_keys, device=query.device)
        distance = positions[-num_queries:, None] - positions
        visible = (distance >= 0) & (distance < (sliding_window or num_keys))
        mask, is_causal = visible if mask is None else visible & mask, False
    elif sliding_window is not None:
        graph, window = g2g_structure.within(sliding_window - 1)

    tables: Any = module.relation_tables
    out = tables(
        query,
        key,
        value,
        graph,
        attn_mask=mask,
        dropout_p=dropout,
        is_causal=is_causal,
        scale=scaling,
        enable_gqa=True,
        window=window,
        segments=g2g_structure.segments,
    )
    return out.transpose(1, 2), None


def _padding_mask(
    q_length: int,
    kv_length: int,
    q_offset: int = 0,
    kv_offset: int = 0,
    attention_mask: Tensor | None = None,
    use_vmap: bool = False,
    **_: Any,
) -> Tensor | None:
    """bool [B, Nk] or None. Causality and sliding windows are left to `_attend`, so nothing is n x n."""
    if use_vmap:
        raise ValueError("this model adds its own pattern to the mask, which relation attention cannot apply")
    if q_offset + q_length != kv_offset + kv_length:
        raise ValueError("relation attention needs a cache that grows with the sequence, not a static one")
    return None if attention_mask is None else attention_mask[:, kv_offset:]


AttentionInterface.register(IMPLEMENTATION, _attend)
AttentionMaskInterface.register(IMPLEMENTATION, _padding_mask)

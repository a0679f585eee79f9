"""Positions that restart in each segment, for models with a position table."""

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel


def position_range(model: PreTrainedModel) -> range | None:
    """The rows of the position table that tokens use. None for a model without one, such as a rotary one."""
    base = model.base_model
    table = getattr(getattr(base, "embeddings", None), "position_embeddings", getattr(base, "wpe", None))
    if not isinstance(table, nn.Module):
        return None
    padding_row = getattr(table, "padding_idx", None)  # RoBERTa's positions start after it.
    return range(0 if padding_row is None else padding_row + 1, model.config.max_position_embeddings)


def restarting(segments: Tensor, attention_mask: Tensor | None, rows: range) -> Tensor:
    segments = segments.contiguous()
    positions = torch.arange(segments.shape[1], device=segments.device) - torch.searchsorted(
        segments, segments
    )
    if attention_mask is not None and attention_mask.dim() == 2:  # Padding may run past the table.
        positions = positions * attention_mask.bool()
    if segments.shape[1] > len(rows) and (longest := int(positions.max()) + 1) > len(rows):
        raise ValueError(
            f"segments: expected at most the model's {len(rows)} positions in each, got {longest}"
        )
    return positions + rows.start

"""Relation attention as PyTorch modules, and the pieces that all task models share."""

from g2g.nn.attention import RelationAttention
from g2g.nn.collator import RelationCollator
from g2g.nn.optimization import parameter_groups

__all__ = ["RelationAttention", "RelationCollator", "parameter_groups"]

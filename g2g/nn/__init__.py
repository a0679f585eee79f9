"""Relation attention as PyTorch modules, and the pieces that all task models share."""

from g2g.nn.attention import RelationAttention

__all__ = ["RelationAttention"]

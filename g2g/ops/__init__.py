"""The public operations."""

from g2g.ops.attention import relation_attention
from g2g.ops.decoding import chu_liu_edmonds
from g2g.ops.segments import Segments
from g2g_kernels.graph import RelationGraph

__all__ = ["RelationGraph", "Segments", "chu_liu_edmonds", "relation_attention"]

"""Graph-to-Graph Transformers on fused kernels."""

from g2g import ops

__all__ = ["ops"]

"""Kernels behind `g2g.ops`: tensors in, tensors out. Nothing here is public; import from `g2g.ops`."""

__all__: list[str] = []

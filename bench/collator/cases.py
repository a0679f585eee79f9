"""The usual benchmarks of the collator."""

from bench.parameters import grid

BATCHES = grid(batch=32, threads=1, contender=("g2g", "wrapped"))

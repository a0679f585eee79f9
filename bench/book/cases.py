"""The usual benchmarks of a book's prediction."""

from bench.parameters import grid

PARTS = {"tenth": 10, "whole": 1}
BENCHMARKS = grid(part=tuple(PARTS), n=None, dtype="auto", device="cpu", threads=2, contender="g2g")

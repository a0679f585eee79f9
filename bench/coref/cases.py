"""The usual benchmarks of a coreference step. "naive" is the same model with the n x n x d form."""

from bench.parameters import Parameters, grid

NAIVE_LIMIT_GIB = 6


def _cases(encoder: str, lengths: tuple[int, ...], contender: str) -> list[Parameters]:
    return grid(encoder=encoder, n=lengths, dtype="auto", device="cpu", threads=2, contender=contender)


BENCHMARKS = [
    *_cases("12x768", (4096, 8192, 16384, 32768), "g2g"),
    *_cases("6x384", (131072,), "g2g"),
    *_cases("12x768", (256, 512, 1024), "naive"),
]

"""Time and peak memory of a coreference training step on one long document."""

import pytest

from bench.processes import rows_of

LIMIT_GIB = 6  # beyond which the n x n x d form counts as not fitting
STEPS = {
    "base": ["12 x 768", 4096, 8192, 16384, 32768],
    "dense": ["12 x 768", 256, 512, 1024, 2048, 4096, "--dense", "--limit", LIMIT_GIB],
    "book-length": ["6 x 384", 131072],
}


@pytest.mark.parametrize("case", STEPS)
def test_step(benchmark, case):
    benchmark.extra_info.update(case=case, steps=rows_of(benchmark, "-m", "bench.coref.step", *STEPS[case]))

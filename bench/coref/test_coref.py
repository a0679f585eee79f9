"""Time and peak memory of a coreference training step on one long document."""

import pytest

from bench import processes
from bench.coref.cases import BENCHMARKS, NAIVE_LIMIT_GIB


@processes.timed_by_the_process
@pytest.mark.cases(BENCHMARKS)
def test_step(benchmark, pytestconfig, encoder, n, dtype, device, threads, contender):
    command = [
        "-m",
        "bench.coref.step",
        encoder.replace("x", " x "),
        n,
        "--precision",
        dtype,
        "--device",
        device,
    ]
    if contender == "naive":
        command += ["--dense", "--limit", NAIVE_LIMIT_GIB]
    try:
        processes.measure(benchmark, pytestconfig, threads, *command)
    except MemoryError:
        pytest.skip(f"it passes {NAIVE_LIMIT_GIB} GiB")
    benchmark.extra_info["subwords"] = benchmark.extra_info.pop("n")  # Whole sentences may fall short of n.
    del benchmark.extra_info["size"]

"""Time and peak memory of coreference on long documents. Each case is a process, whose peak is its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

LIMIT_GIB = 6  # beyond which the n x n x d form counts as not fitting
STEPS = {
    "base": ["12 x 768", 4096, 8192, 16384, 32768],
    "dense": ["12 x 768", 256, 512, 1024, 2048, 4096, "--dense", "--limit", LIMIT_GIB],
    "book-length": ["6 x 384", 131072],
}
# What `g2g predict` does, with the clock started once the model is open.
PREDICT = """
import json, sys, time, torch
from g2g.cli import main, options
from g2g.diagnostics.memory import peak_so_far
open_model, marks = options.open_model, []
options.open_model = lambda given: (open_model(given), marks.append(time.perf_counter()))[0]
assert main(["predict", *sys.argv[1:]]) == 0
print(json.dumps({"run_seconds": time.perf_counter() - marks[0], "bytes": peak_so_far(torch.device("cpu"))}))
"""


def rows_of(benchmark, *arguments):
    command = [sys.executable, *map(str, arguments)]
    options = {"text": True, "env": os.environ | {"THP_MEM_ALLOC_ENABLE": "1"}}
    output = benchmark.pedantic(subprocess.check_output, [command], options, rounds=1)
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize("case", STEPS)
def test_step(benchmark, case):
    benchmark.extra_info.update(case=case, steps=rows_of(benchmark, "-m", "bench.coref_step", *STEPS[case]))


@pytest.mark.skipif(not {"G2G_COREF", "G2G_BOOK"} <= set(os.environ), reason="needs a model and a text")
@pytest.mark.parametrize("parts", [10, 1])
def test_book(benchmark, parts, tmp_path):
    text = Path(os.environ["G2G_BOOK"]).read_text(encoding="utf-8-sig")
    text = text[: len(text) // parts]
    (book := tmp_path / "book.txt").write_text(text, encoding="utf-8")
    (row,) = rows_of(
        benchmark, "-c", PREDICT, os.environ["G2G_COREF"], book, "-o", out := tmp_path / "out.jsonl"
    )
    clusters = json.loads(out.read_text(encoding="utf-8"))["clusters"]
    sizes = {"words": len(text.split()), "mentions": sum(map(len, clusters)), "entities": len(clusters)}
    benchmark.extra_info.update(case=f"book/{parts}", **row, **sizes)

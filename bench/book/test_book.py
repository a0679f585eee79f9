"""Time and peak memory of `g2g predict` on a whole book, and on its first tenth."""

import json
import os
from pathlib import Path

import pytest

from bench.processes import rows_of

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

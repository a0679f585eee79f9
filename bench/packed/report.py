"""The table of short and packed shapes in docs/benchmarks.md."""

import itertools
from typing import Any

from bench import pages, stored
from bench.packed import cases
from bench.stored import Run

COLUMNS = list(itertools.product(cases.HEAD_SIZES, cases.THREADS))


def write_pages(run: Run) -> None:
    def ratio(**case: Any) -> str:
        ours, sdpa = (run.seconds(**case, contender=name) or 0 for name in cases.CONTENDERS)
        return f"{ours / sdpa:.2f}"

    def cell(**case: Any) -> str:
        return f"{ratio(**case, mode='training')} ({ratio(**case, mode='forward')})"

    rows = [
        [title, *(cell(batch=batch, n=n, segment=segment, head_size=d, threads=t) for d, t in COLUMNS)]
        for title, (batch, n, segment) in cases.SHAPES.items()
    ]
    header = ["Shape", *(f"Heads of {size}, {count} thread{'s' * (count > 1)}" for size, count in COLUMNS)]
    pages.fill(pages.DOCS / "benchmarks.md", "packed", f"{run.machine}.\n\n{pages.table(header, rows)}")


if __name__ == "__main__":
    stored.report("packed", cases.BENCHMARKS, write_pages)

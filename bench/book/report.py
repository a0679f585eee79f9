"""Stores a run of the book's benchmarks, and regenerates its figures in docs/long-documents.md.

Usage: python -m bench.book.report [RUN.json]
"""

import sys
from pathlib import Path
from typing import Any

from bench import pages
from bench.coref.targets import GIB

RESULTS = Path(__file__).parents[1] / "results/book.json"
PAGE = Path(__file__).parents[2] / "docs/long-documents.md"


def _targets(whole: dict[str, Any], tenth: dict[str, Any]) -> list[list[str]]:
    peak, ratio = whole["bytes"] / GIB, whole["run_seconds"] / tenth["run_seconds"]
    case = f"`g2g predict` on a book of {whole['words']:,} words, with {whole['mentions']:,} mentions found"
    times = f"{ratio:.1f} x ({whole['run_seconds']:.0f} s and {tenth['run_seconds']:.1f} s)"
    return [
        [case, "at most 4 GiB", pages.verdict(f"{peak:.2f} GiB", peak <= 4)],
        ["Its time against that of its first tenth", "at most 12 x", pages.verdict(times, ratio <= 12)],
    ]


def main(arguments: list[str]) -> None:
    if arguments:
        pages.store(arguments[0], RESULTS)
    run = pages.load(RESULTS)
    cases = {row["case"]: row for row in run.rows}
    table = pages.table(["Case", "Target", "Measured"], _targets(cases["book/1"], cases["book/10"]))
    pages.fill(PAGE, "book", f"{run.machine}.\n\n{table}")


if __name__ == "__main__":
    main(sys.argv[1:])

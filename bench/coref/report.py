"""Stores a run of the coreference step's benchmarks, and regenerates its figures in docs/long-documents.md.

Usage: python -m bench.coref.report [RUN.json]
"""

import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench import pages
from bench.coref.targets import GIB, step_targets
from bench.coref.test_coref import LIMIT_GIB

RESULTS = Path(__file__).parents[1] / "results/coref.json"
PAGE = Path(__file__).parents[2] / "docs/long-documents.md"


def _growth(series: dict[str, list[dict[str, Any]]]) -> str:
    rows = [
        [
            name,
            each["size"],
            f"{each['n']:,}",
            f"{each['step_seconds']:.0f}",
            f"{1e3 * each['step_seconds'] / each['n']:.1f}",
            f"{each['bytes'] / GIB:.2f}",
            f"{(each['bytes'] - each['base_bytes']) / each['n'] / 1024:.0f}",
            f"{each['estimate'] / GIB:.2f}" if name == "g2g" else "",
        ]
        for name, steps in series.items()
        for each in steps
    ]
    header = [
        "Attention",
        "Encoder",
        "Subwords",
        "s",
        "ms a subword",
        "Peak GiB",
        "KiB a subword",
        "Estimate",
    ]
    return pages.table(header, rows)


def _plot(series: dict[str, list[dict[str, Any]]]) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    time, memory = figure.subplots(1, 2)
    for name, steps in series.items():
        lengths = [each["n"] for each in steps]
        time.plot(lengths, [each["step_seconds"] for each in steps], "o-", label=name)
        memory.plot(lengths, [(each["bytes"] - each["base_bytes"]) / GIB for each in steps], "o-")
    for axes, label in ((time, "time of a step (s)"), (memory, "peak above the weights (GiB)")):
        axes.set(xlabel="subwords", ylabel=label, xlim=0, ylim=0)
        axes.locator_params(axis="x", nbins=4)
        axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    pages.save_plot(figure, PAGE.with_suffix(".svg"))


def main(arguments: list[str]) -> None:
    if arguments:
        pages.store(arguments[0], RESULTS)
    run = pages.load(RESULTS)
    cases = {row["case"]: row["steps"] for row in run.rows}
    base, long, dense = (cases.get(name, []) for name in ("base", "book-length", "dense"))
    rows = step_targets(base + long)
    precision = "bfloat16" if base[0]["bfloat16"] else "float32"
    table = pages.table(["Case", "Target", "Measured"], rows)
    plot = f"![Time and memory of a step by length]({PAGE.stem}.svg)"
    pages.fill(PAGE, "targets", f"{run.machine}, in {precision}.\n\n{table}\n\n{plot}")
    fitting = [each for each in dense if each["fits"]]
    end = f"\n\nAt twice its last length, the n x n x d form passes {LIMIT_GIB} GiB." * (fitting != dense)
    pages.fill(PAGE, "growth", _growth({"g2g": base + long, "n x n x d": fitting}) + end)
    _plot({"g2g": base, "n x n x d": fitting})


if __name__ == "__main__":
    main(sys.argv[1:])

"""Stores a run of the CPU attention benchmarks, and regenerates the tables and plot of docs/benchmarks.md.

Usage: python -m bench.attention.report [RUN.json]
"""

import dataclasses
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from bench import pages, workloads
from bench.attention import cases as suite
from bench.attention.cases import CONTENDERS, FORWARD, MODES, OURS, SDPA, TRAINING, Case

RESULTS = Path(__file__).parents[1] / "results/attention.json"
PAGE = Path(__file__).parents[2] / "docs/benchmarks.md"


class Results:
    def __init__(self, run: pages.Run) -> None:
        passes = defaultdict(list)
        peaks = [row for row in run.rows if row["workload"] == "peak"]
        for row in run.rows:
            if row["workload"] != "peak":
                passes[Case(*(row[field.name] for field in dataclasses.fields(Case)))].append(row)
        self.seconds = {case: min(row["seconds"] for row in rows) for case, rows in passes.items()}
        self.bytes = {case: max(row["bytes"] for row in rows) for case, rows in passes.items()}
        self.peak = max(row["operations"] / row["seconds"] for row in peaks)
        source = next(iter(passes.values()))[0]["source"]
        self.setting = (
            f"{run.machine}; {suite.THREADS} threads of the `{peaks[0]['isa']}` kernel, with an FMA peak of "
            f"{self.peak / 1e9:.0f} GFLOP/s. Trees: {source}."
        )

    def share_of_peak(self, case: Case) -> float:
        """Plain attention's products alone count: two in forward, five more in backward."""
        product = 2 * workloads.HEADS * case.n**2 * workloads.HEAD_SIZE
        return (2 if case.mode == FORWARD else 7) * product / self.seconds[case] / self.peak


def _target_rows(results: Results) -> Iterator[list[str]]:
    def row(
        name: str,
        cases: tuple[tuple[str, int, str], tuple[str, int, str]],
        bound: float,
        of: str,
        values: dict[Case, float] = results.seconds,
        at_least: bool = False,
    ) -> list[str]:
        cells = [name, f"at {'least' if at_least else 'most'} {bound} x {of}"]
        for mode in MODES:
            top, bottom = (Case(*case, mode) for case in cases)
            if top not in values:
                cells.append("")
                continue
            ratio = values[top] / values[bottom]
            cells.append(pages.verdict(f"{ratio:.2f} x", ratio >= bound if at_least else ratio <= bound))
        return cells

    def against_sdpa(workload: str, n: int) -> tuple[tuple[str, int, str], tuple[str, int, str]]:
        return (workload, n, OURS), (workload, n, SDPA)

    for n in suite.LENGTHS:
        cells = [f"float32, n {n}", "at most 0.6 x SDPA's time; 75% of the FMA peak if SDPA passes 50%"]
        for mode in MODES:
            ours, sdpa = (results.share_of_peak(Case("tree", n, name, mode)) for name in (OURS, SDPA))
            text = f"{sdpa / ours:.2f} x; {ours:.1%} of peak (SDPA {sdpa:.1%})"
            cells.append(pages.verdict(text, ours >= 0.75 if sdpa > 0.5 else sdpa / ours <= 0.6))
        yield cells
    for n in suite.SENTENCE_LENGTHS:
        yield row(
            f"{suite.SENTENCES} padded sentences, n {n}", against_sdpa("sentences", n), 1.0, "SDPA's time"
        )
    n = suite.VARIANT_LENGTH
    tree = ("tree", n, OURS)
    yield row(f"bfloat16, n {n}", (tree, ("bfloat16", n, OURS)), 1.5, "our float32 speed", at_least=True)
    yield row(f"dropout 0.1, n {n}", (("dropout", n, OURS), tree), 1.3, "the time without")
    n = suite.DENSE_LENGTH
    yield row(f"dense random labels, n {n}", (("dense", n, OURS), ("tree", n, OURS)), 3, "a tree's time")
    n = suite.MEMORY_LENGTH
    yield row(f"peak memory, n {n}", against_sdpa("tree", n), 1.25, "SDPA's", results.bytes)
    short, long = suite.WINDOW_LENGTHS
    name = f"window {suite.WINDOW} and n far edges, n {short} to {long}"
    for what, values in (("the time", results.seconds), ("the memory", results.bytes)):
        yield row(name, (("window", long, OURS), ("window", short, OURS)), 10, what, values)


def _comparison(results: Results, mode: str) -> str:
    def cell(case: Case) -> str:
        if case not in results.seconds:
            return ""
        milliseconds = 1e3 * results.seconds[case]
        return f"{milliseconds:,.{int(milliseconds < 100)}f} / {results.bytes[case] / 2**20:,.0f}"

    cases = [case for case in results.seconds if case.mode == mode]
    names = [name for name in CONTENDERS if any(case.contender == name for case in cases)]
    order = list(dict.fromkeys(case.workload for case in cases))
    inputs = sorted({(case.workload, case.n) for case in cases}, key=lambda x: (order.index(x[0]), x[1]))
    rows: Iterable[Sequence[object]] = (
        [workload, n, *(cell(Case(workload, n, name, mode)) for name in names)] for workload, n in inputs
    )
    return pages.table(["Workload", "n", *names], rows)


def _plot(results: Results, path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = (("time (ms)", results.seconds, 1e3), ("peak memory (MiB)", results.bytes, 2**-20))
    for axes, (label, values, unit) in zip(figure.subplots(1, 2), panels, strict=True):
        for name in CONTENDERS:
            cases = [case for n in suite.LENGTHS if (case := Case("tree", n, name, TRAINING)) in values]
            if cases:
                axes.loglog(
                    [case.n for case in cases], [values[case] * unit for case in cases], "o-", label=name
                )
        axes.set(xlabel="tokens", ylabel=label, title=TRAINING)
        axes.set_xticks(suite.LENGTHS, map(str, suite.LENGTHS))
        axes.set_xticks([], minor=True)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    pages.save_plot(figure, path)


def main(arguments: list[str]) -> None:
    if arguments:
        pages.store(arguments[0], RESULTS)
    results = Results(pages.load(RESULTS))
    targets = pages.table(["Case", "Target", *MODES], _target_rows(results))
    pages.fill(PAGE, "targets", f"{results.setting}\n\n{targets}")
    for mode in MODES:
        pages.fill(PAGE, mode, _comparison(results, mode))
    _plot(results, PAGE.with_suffix(".svg"))


if __name__ == "__main__":
    main(sys.argv[1:])

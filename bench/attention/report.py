"""The tables and the plot of docs/benchmarks.md."""

from collections.abc import Callable, Iterator
from typing import Any

from matplotlib.figure import Figure

from bench import pages, stored
from bench.attention import cases
from bench.attention.cases import CONTENDERS
from bench.parameters import Parameters
from bench.stored import Run
from g2g.diagnostics.contenders import MODES
from g2g.diagnostics.workloads import Case

PAGE = pages.DOCS / "benchmarks.md"
MODE_TITLES = {"forward": "forward", "training": "forward + backward"}


def _ours(workload: str, n: int, dtype: str = "float32") -> Parameters:
    return {"workload": workload, "n": n, "dtype": dtype, "contender": "g2g"}


def _ratios(figure: Callable[..., Any], top: Parameters, bottom: Parameters) -> list[str]:
    return [f"{figure(**top, mode=mode) / figure(**bottom, mode=mode):.2f} x" for mode in MODES]


def _against_sdpa(run: Run, fma_peak: float) -> Iterator[list[str]]:
    def share_of_peak(case: Parameters, mode: str) -> float:
        """Plain attention's products alone count: two in forward, five more in backward."""
        product = 2 * Case.heads * case["n"] ** 2 * Case.head_size
        return (2 if mode == "forward" else 7) * product / run.seconds(**case, mode=mode) / fma_peak

    for n in cases.LENGTHS:
        ours = _ours("tree", n)
        sdpa = ours | {"contender": "sdpa"}
        shares = [f"{share_of_peak(ours, mode):.0%} ({share_of_peak(sdpa, mode):.0%})" for mode in MODES]
        yield [f"One sequence, n {n}", *_ratios(run.seconds, ours, sdpa), *shares]
    for n in cases.SENTENCE_LENGTHS:
        ours = _ours("sentences", n)
        ratios = _ratios(run.seconds, ours, ours | {"contender": "sdpa"})
        yield [f"{cases.SENTENCES} padded sentences, n {n}", *ratios, "", ""]


def _costs_of_options(run: Run) -> Iterator[list[str]]:
    def row(name: str, top: Parameters, bottom: Parameters, figure: Any = run.seconds) -> list[str]:
        return [name, *_ratios(figure, top, bottom)]

    n = cases.VARIANT_LENGTH
    yield row(f"Time in bfloat16 against float32, n {n}", _ours("tree", n, "bfloat16"), _ours("tree", n))
    yield row(f"Time with dropout 0.1 against none, n {n}", _ours("dropout", n), _ours("tree", n))
    n = cases.DENSE_LENGTH
    yield row(f"Time with dense random labels against a tree, n {n}", _ours("dense", n), _ours("tree", n))
    short, long = cases.WINDOW_LENGTHS
    for name, figure in (("Time", run.seconds), ("Memory", run.peak_bytes)):
        name += f" with window {cases.WINDOW} and n far edges, n {long} against {short}"
        yield row(name, _ours("window", long), _ours("window", short), figure)


def _comparison(run: Run, mode: str) -> str:
    def cell(**benchmark: Any) -> str:
        if (seconds := run.seconds(**benchmark)) is None:
            return ""
        return f"{1e3 * seconds:,.{int(seconds < 0.1)}f} / {run.peak_bytes(**benchmark) / pages.MIB:,.0f}"

    names = [name for name in CONTENDERS if run.where(contender=name, mode=mode)]
    usual = Run(run.machine, cases.BENCHMARKS).distinct("workload", "dtype", "n", mode=mode)
    rows = [
        [*case.values(), *(cell(**case, mode=mode, contender=name) for name in names)]
        for case in usual
        if run.where(**case)
    ]
    return pages.table(["Workload", "dtype", "n", *(CONTENDERS[name].title for name in names)], rows)


def _plot(run: Run) -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = (("time (ms)", run.seconds, 1e3), ("peak memory (MiB)", run.peak_bytes, 1 / pages.MIB))
    for axes, (label, figure_of, unit) in zip(figure.subplots(1, 2), panels, strict=True):
        for name, contender in CONTENDERS.items():
            line = {"workload": "tree", "dtype": "float32", "mode": "training", "contender": name}
            if lengths := [n for n in cases.LENGTHS if run.where(**line, n=n)]:
                values = [figure_of(**line, n=n) * unit for n in lengths]
                axes.loglog(lengths, values, "o-", label=contender.title)
        axes.set(xlabel="tokens", ylabel=label, title=MODE_TITLES["training"])
        axes.set_xticks(cases.LENGTHS, map(str, cases.LENGTHS))
        axes.set_xticks([], minor=True)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def write_pages(run: Run) -> None:
    best = max(run.where(workload="tree", dtype="float32", contender="g2g"), key=lambda row: row["fma_peak"])
    setting = (
        f"{run.machine}; {best['threads']} threads of the `{best['isa']}` kernel, with an FMA peak of "
        f"{best['fma_peak'] / 1e9:.0f} GFLOP/s. Trees: {best['source']}."
    )
    modes = list(MODE_TITLES.values())
    header = ["Case", *(f"Time, {mode}" for mode in modes), *(f"Share, {mode}" for mode in modes)]
    pages.fill(PAGE, "sdpa", f"{setting}\n\n{pages.table(header, _against_sdpa(run, best['fma_peak']))}")
    pages.fill(PAGE, "options", pages.table(["Ratio", *modes], _costs_of_options(run)))
    for mode in MODES:
        pages.fill(PAGE, mode, _comparison(run, mode))
    pages.save_plot(_plot(run), PAGE.with_suffix(".svg"))


if __name__ == "__main__":
    stored.report("attention", [each for each in cases.BENCHMARKS if cases.can_run(**each)], write_pages)

"""The table and the plot under "DeBERTa, MPNet and T5" in docs/models.md."""

from matplotlib.figure import Figure

from bench import pages, stored
from bench.layer.cases import MEMORY, SPEED
from bench.pages import GIB, MIB
from bench.stored import Run

PAGE = pages.DOCS / "models.md"
TITLES = {"deberta": "DeBERTa v3", "t5": "T5", "mpnet": "MPNet"}
HEADER = ["Layer", "n", "Stock, ms", "Times as fast", "With a graph", "Peak MiB", "Stock, peak MiB"]


def _cells(run: Run, family: str, n: int) -> list[str]:
    ours, graph, stock = (
        min(run.where(family=family, n=n, contender=name), key=lambda row: row["seconds"])
        for name in ("g2g", "graph", "stock")
    )
    return [
        TITLES[family],
        f"{n:,}",
        f"{1e3 * stock['seconds']:,.0f}",
        *(f"{stock['seconds'] / row['seconds']:.2f} x" for row in (ours, graph)),
        *(f"{row['peak_bytes'] / MIB:,.0f}" for row in (ours, stock)),
    ]


def _peaks(run: Run, family: str, contender: str) -> dict[int, float]:
    """GiB, by length."""
    lengths = sorted(case["n"] for case in run.distinct("n", family=family, contender=contender))
    return {n: run.peak_bytes(family=family, n=n, contender=contender) / GIB for n in lengths}


def _plot(run: Run) -> Figure:
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    for family, colour in (("deberta", "C0"), ("t5", "C1")):
        for contender, style in (("stock", "s--"), ("g2g", "o-")):
            peaks = _peaks(run, family, contender)
            axes.plot(
                list(peaks), list(peaks.values()), style, c=colour, label=f"{TITLES[family]}, {contender}"
            )
    axes.set(xlabel="tokens", ylabel="peak memory of one layer (GiB)", xlim=0, ylim=0)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    return figure


def _long_rows(run: Run) -> str:
    peaks = {family: _peaks(run, family, "g2g") for family in ("deberta", "t5")}
    lengths = [n for n in peaks["t5"] if n > 4096]
    rows = [
        [TITLES[family], *(f"{own[n] * GIB / MIB:,.0f}" for n in lengths)] for family, own in peaks.items()
    ]
    return pages.table(["Peak MiB", *(f"n {n:,}" for n in lengths)], rows)


def write_pages(run: Run) -> None:
    table = pages.table(HEADER, [_cells(run, **x) for x in run.distinct("family", "n", contender="graph")])
    picture = "![Peak memory against length, beside the stock layers](models.svg)"
    pages.fill(PAGE, "layer", f"{run.machine}.\n\n{table}\n\n{_long_rows(run)}\n\n{picture}")
    pages.save_plot(_plot(run), PAGE.with_suffix(".svg"))


if __name__ == "__main__":
    stored.report("layer", SPEED + MEMORY, write_pages)

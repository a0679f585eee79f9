"""The table and the plot of a training step in docs/long-documents.md."""

from matplotlib.figure import Figure

from bench import pages, stored
from bench.coref.cases import BENCHMARKS
from bench.pages import GIB
from bench.stored import Row, Run

PAGE = pages.DOCS / "long-documents.md"
TITLES = {"g2g": "g2g", "naive": "n x n x d"}


def _fastest_passes(run: Run, **parameters: str) -> list[Row]:
    cases = run.distinct("encoder", "n", "contender", **parameters)
    return [min(run.where(**case), key=lambda row: row["seconds"]) for case in cases]


def _above_weights(row: Row) -> int:
    return row["peak_bytes"] - row["base_bytes"]


def _cells(row: Row) -> dict[str, str]:
    return {
        "Attention": TITLES[row["contender"]],
        "Encoder": row["encoder"].replace("x", " x "),
        "Subwords": f"{row['subwords']:,}",
        "s": f"{row['seconds']:.0f}",
        "ms a subword": f"{1e3 * row['seconds'] / row['subwords']:.1f}",
        "Peak GiB": f"{row['peak_bytes'] / GIB:.2f}",
        "KiB a subword": f"{_above_weights(row) / row['subwords'] / 1024:.0f}",
        "Estimate": f"{row['estimate'] / GIB:.2f}" if row["contender"] == "g2g" else "",
    }


def _plot(run: Run) -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    time, memory = figure.subplots(1, 2)
    for name, title in TITLES.items():
        rows = _fastest_passes(run, encoder="12x768", contender=name)
        lengths = [row["subwords"] for row in rows]
        time.plot(lengths, [row["seconds"] for row in rows], "o-", label=title)
        memory.plot(lengths, [_above_weights(row) / GIB for row in rows], "o-")
    for axes, label in ((time, "time of a step (s)"), (memory, "peak above the weights (GiB)")):
        axes.set(xlabel="subwords", ylabel=label, xlim=0, ylim=0)
        axes.locator_params(axis="x", nbins=4)
        axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def write_pages(run: Run) -> None:
    rows = [_cells(row) for name in TITLES for row in _fastest_passes(run, contender=name)]
    table = pages.table(list(rows[0]), [list(row.values()) for row in rows])
    precision = "bfloat16" if run.rows[0]["bfloat16"] else "float32"
    pages.fill(PAGE, "step", f"{run.machine}, in {precision}.\n\n{table}")
    pages.save_plot(_plot(run), PAGE.with_suffix(".svg"))


if __name__ == "__main__":
    stored.report("coref", BENCHMARKS, write_pages)

"""The table of positions, edges_only and a learned mask in docs/benchmarks.md."""

from collections.abc import Iterator

from bench import pages, stored
from bench.features import cases
from bench.stored import Run
from g2g.diagnostics.contenders import MODES

TITLES = {
    "deberta": "DeBERTa's positions, n {n:,}, against none",
    "t5": "T5's positions, n {n:,}, against none",
    "edges_only": "`edges_only`, {n:,} nodes, against gather and `index_add`",
    "learned_mask": "A learned mask beside trees, {batch} x {n}, against SDPA with the mask alone",
}
MODE_TITLES = {"forward": "forward", "training": "forward + backward"}


def _rows(run: Run) -> Iterator[list[str]]:
    for case, rival in cases.RIVALS.items():
        for index, mode in enumerate(MODES):
            sides = [{"workload": case.workload, "mode": mode, "contender": name} for name in ("g2g", rival)]
            ours, theirs = (run.seconds(**side) or 0 for side in sides)
            yield [
                "" if index else TITLES[case.workload].format(**vars(case)),
                MODE_TITLES[mode],
                f"{1e3 * ours:,.0f} / {1e3 * theirs:,.0f}",
                f"{ours / theirs:.2f} x",
                " / ".join(f"{run.peak_bytes(**side) / pages.MIB:,.0f}" for side in sides),
            ]


def write_pages(run: Run) -> None:
    table = pages.table(["Case", "Pass", "Milliseconds", "Time ratio", "Peak MiB"], _rows(run))
    pages.fill(
        pages.DOCS / "benchmarks.md", "features", f"{run.machine}; {cases.THREADS} threads.\n\n{table}"
    )


if __name__ == "__main__":
    stored.report("features", cases.BENCHMARKS, write_pages)

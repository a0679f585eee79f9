"""The tables of a training step in docs/long-documents.md."""

from bench import pages, stored
from bench.coref.cases import BENCHMARKS, PLANS
from bench.pages import GIB
from bench.stored import Row, Run

PAGE = pages.DOCS / "long-documents.md"


def _fastest_passes(run: Run, contender: str) -> list[Row]:
    cases = run.distinct("encoder", "n", "contender", contender=contender)
    return [min(run.where(**case), key=lambda row: row["seconds"]) for case in cases]


def _memory(row: Row) -> dict[str, str]:
    is_naive = row["contender"] == "naive"
    return {
        "Plan": ("the n x n x d form; " if is_naive else "") + row["plan"],
        "Peak GiB": f"{row['peak_bytes'] / GIB:.2f}",
        "Estimate": "" if is_naive else f"{row['estimate'] / GIB:.2f}",
    }


def _by_limit(row: Row) -> dict[str, str]:
    given = {"Encoder": row["encoder"].replace("x", " x "), "Subwords": f"{row['subwords']:,}"}
    return given | {"`--memory`": row["memory"] or ""} | _memory(row)


def _by_plan(row: Row, first: Row) -> dict[str, str]:
    time = {"ms a subword": f"{1e3 * row['seconds'] / row['subwords']:.1f}"}
    return _memory(row) | time | {"Time over the first": f"{row['seconds'] / first['seconds']:.2f}"}


def _table(rows: list[dict[str, str]]) -> str:
    return pages.table(list(rows[0]), [list(row.values()) for row in rows])


def write_pages(run: Run) -> None:
    limits = [_by_limit(row) for name in ("g2g", "naive") for row in _fastest_passes(run, name)]
    plans = [row for name in PLANS for row in _fastest_passes(run, name)]
    first = plans[0]
    data = "real text and weights" if first["is_real"] else "made-up text and weights"
    heading = f"{run.machine}, on one thread, in {first['precision']}, with {data}."
    between = f"Each plan, for {first['subwords']:,} subwords and the base-size encoder:"
    parts = heading, _table(limits), between, _table([_by_plan(row, first) for row in plans])
    pages.fill(PAGE, "step", "\n\n".join(parts))


if __name__ == "__main__":
    stored.report("coref", BENCHMARKS, write_pages)

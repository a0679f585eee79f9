"""The figure under "Speed" in docs/graphs.md."""

from bench import pages, stored
from bench.collator import cases
from bench.stored import Run


def write_pages(run: Run) -> None:
    ours, wrapped = (run.seconds(contender=name) for name in ("g2g", "wrapped"))
    row = run.rows[0]
    text = (
        f"{run.machine}: {row['batch']} sentences with {row['edges']:,} edges ({row['source']}) take "
        f"{1000 * ours:.2f} ms, and {1000 * wrapped:.2f} ms in `DataCollatorWithPadding` alone."
    )
    pages.fill(pages.DOCS / "graphs.md", "speed", text)


if __name__ == "__main__":
    stored.report("collator", cases.BATCHES, write_pages)

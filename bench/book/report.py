"""The table of a book's prediction in docs/long-documents.md."""

from bench import pages, stored
from bench.book.cases import BENCHMARKS
from bench.stored import Run


def write_pages(run: Run) -> None:
    rows = []
    for part, title in {"tenth": "Its first tenth", "whole": "The whole book"}.items():
        sizes = [f"{run.where(part=part)[0][name]:,}" for name in ("words", "mentions")]
        peak = run.peak_bytes(part=part) / pages.GIB
        rows.append([title, *sizes, f"{run.seconds(part=part):.1f}", f"{peak:.2f}"])
    table = pages.table(["Text", "Words", "Mentions found", "s", "Peak GiB"], rows)
    pages.fill(pages.DOCS / "long-documents.md", "book", f"{run.machine}.\n\n{table}")


if __name__ == "__main__":
    stored.report("book", BENCHMARKS, write_pages)

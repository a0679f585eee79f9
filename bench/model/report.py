"""The figures under "Speed" in docs/models.md and docs/parser.md."""

from bench import pages, stored
from bench.model import cases
from bench.stored import Run

DTYPES = ("float32", "bfloat16")


def write_pages(run: Run) -> None:
    rows = []
    for case in run.distinct("layers", "heads", "head_size", "n", contender="stock"):
        ours, stock = (
            [run.seconds(**case, dtype=x, contender=name) for x in DTYPES] for name in ("g2g", "stock")
        )
        size = f"{case['layers']} x {case['heads'] * case['head_size']}"
        rows.append([size, case["n"], *(f"{a / b:.2f} x" for a, b in zip(ours, stock, strict=True))])
    table = pages.table(["Layers x width", "n", *DTYPES], rows)
    pages.fill(pages.DOCS / "models.md", "speed", f"{run.machine}.\n\n{table}")

    best = min(run.where(task="parser"), key=lambda row: row["seconds"])
    text = (
        f"{run.machine}: the {best['words']:,} words of {best['source']} take {best['seconds']:.1f} s after "
        f"start-up, of which {1 - best['network_share']:.1%} is not the network."
    )
    pages.fill(pages.DOCS / "parser.md", "speed", text)


if __name__ == "__main__":
    stored.report("model", cases.ENCODER_PASSES + cases.PREDICTIONS, write_pages)

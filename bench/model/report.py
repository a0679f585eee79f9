"""Stores a run of the model layer's benchmarks, and regenerates their figures in docs/.

Usage: python -m bench.model.report [RUN.json]
"""

import sys
from pathlib import Path

from bench import pages

RESULTS = Path(__file__).parents[1] / "results/model.json"
DOCS = Path(__file__).parents[2] / "docs"


def main(arguments: list[str]) -> None:
    if arguments:
        pages.store(arguments[0], RESULTS)
    run = pages.load(RESULTS)
    ratios: dict[tuple[str, int], dict[str, str]] = {}
    for row in run.rows:
        if row["suite"] == "encoder":
            ratio = row["seconds"] / row["stock_seconds"]
            cell = pages.verdict(f"{ratio:.2f} x", ratio <= 1.05)
            ratios.setdefault((row["size"], row["n"]), {})[row["precision"]] = cell
        else:
            share = 1 - row["network_seconds"] / row["seconds"]
            verdict = pages.verdict(f"{share:.1%}", share <= 0.15)
            text = (
                f"{run.machine}: the {row['words']:,} words of {row['source']} take {row['seconds']:.1f} s "
                f"after start-up. The share that is not the network should be at most 15%, and is {verdict}."
            )
            pages.fill(DOCS / "parser.md", "speed", text)
    rows = ([*case, cells["float32"], cells["bfloat16"]] for case, cells in ratios.items())
    table = pages.table(["Layers x width", "n", "float32", "bfloat16"], rows)
    pages.fill(DOCS / "models.md", "speed", f"{run.machine}.\n\n{table}")


if __name__ == "__main__":
    main(sys.argv[1:])

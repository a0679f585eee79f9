"""Stores the results of `make gpu-check` and regenerates the tables of docs/gpu.md.

Usage: python -m bench.gpu.report [RESULTS.json]
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any, NamedTuple

from bench import pages
from bench.coref.targets import step_targets
from bench.gpu.cases import FLEX, OURS, SDPA

RESULTS = Path(__file__).parents[1] / "results/gpu.json"
PAGE = Path(__file__).parents[2] / "docs/gpu.md"

Figures = dict[tuple[str, int, str], dict[str, float]]  # by workload, n and contender


class Target(NamedTuple):
    ours: str
    workload: str
    figure: str
    at_most: float  # times the rival's figure
    rival: str
    rival_workload: str | None = None


TARGETS = (
    Target("triton", "tree", "time", 1.5, SDPA),
    Target("triton", "tree", "memory", 1.25, SDPA),
    Target("triton", "tree", "time", 0.5, FLEX),
    Target("triton", "dense", "time", 1, FLEX),
    Target("cuda", "tree", "time", 1.25, SDPA),
    Target("cuda", "tree", "memory", 1.25, SDPA),
    Target("cuda", "far edges", "time", 2, "cuda", "segments"),
)


def figures_of(rows: list[dict[str, Any]]) -> Figures:
    return {
        (row["workload"], row["n"], row["contender"]): {
            "forward": row["forward"]["median"],
            "time": row["training"]["median"],
            "memory": row["bytes"],
        }
        for row in rows
        if "error" not in row
    }


def targets(figures: Figures) -> str:
    rows = []
    for ours, workload, figure, at_most, rival, rival_workload in TARGETS:
        ratios = [
            (own[figure] / theirs[figure], n)
            for (kind, n, name), own in figures.items()
            if (kind, name) == (workload, ours)
            and (theirs := figures.get((rival_workload or kind, n, rival)))
            and theirs[figure]
        ]
        measured = "not measured"
        if ratios:
            worst, n = max(ratios)
            measured = pages.verdict(f"{worst:.2f} x (n = {n})", worst <= at_most)
        target = f"{figure} at most {at_most} x that of {rival_workload or rival}"
        rows.append([f"`{ours}`", workload, target, measured])
    return pages.table(["Back end", "Workload", "Target, forward + backward", "Worst case"], rows)


def comparison(figures: Figures) -> str:
    def cell(own: dict[str, float] | None) -> str:
        if own is None:
            return "not run"
        return f"{own['forward'] * 1e3:.2f} / {own['time'] * 1e3:.2f} / {own['memory'] / 2**20:.0f}"

    names = (*OURS, SDPA, FLEX)
    inputs = dict.fromkeys((workload, n) for workload, n, _ in figures)
    rows = [[*given, *(cell(figures.get((*given, name))) for name in names)] for given in inputs]
    return pages.table(["Workload", "n", *names], rows)


def section(results: dict[str, Any] | None) -> str:
    if results is None:
        return f"No run on a GPU has been stored.\n\n{targets({})}"
    figures, tests = figures_of(results["rows"]), results["tests"]
    coref = pages.table(["Coreference, allocated", "Target", "Measured"], step_targets(tests["coref_steps"]))
    stages = ", ".join(f"{name} {stage['status']}" for name, stage in results["stages"].items())
    return (
        f"{results['machine']}: {stages}. {tests['passed']} tests passed, {len(tests['failed'])} failed.\n\n"
        f"{targets(figures)}\n\n"
        f"{coref}\n\n"
        f"Forward in ms / forward + backward in ms / peak MiB, inputs included.\n\n{comparison(figures)}"
    )


def main(arguments: list[str]) -> None:
    if arguments:
        if json.loads(Path(arguments[0]).read_text(encoding="utf-8"))["is_rehearsal"]:
            raise SystemExit(f"{arguments[0]} is from a rehearsal, and holds no GPU figures")
        shutil.copyfile(arguments[0], RESULTS)
    results = json.loads(RESULTS.read_text(encoding="utf-8")) if RESULTS.exists() else None
    pages.fill(PAGE, "results", section(results))


if __name__ == "__main__":
    main(sys.argv[1:])

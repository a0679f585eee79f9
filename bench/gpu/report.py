"""Stores the GPU check's results, and rewrites their tables in docs/gpu.md."""

import argparse
import shutil
from pathlib import Path

from bench import pages, stored
from bench.gpu.jobs import Result
from bench.gpu.results import REHEARSAL, Results
from bench.gpu.timings import FLASH

STORED = stored.FOLDER / "gpu.json"
STATUSES = ("passed", "failed", "skipped")


def section(results: Results) -> str:
    counts = [
        [stage, *(len(results.with_status(stage, status)) for status in STATUSES), left]
        for stage, left in ({"build": 0} | results.jobs_left).items()
    ]
    parts = [
        f"From {results.machine}, {results.date}.",
        _timings(
            [
                *results.with_status("timings", "passed").values(),
                *results.with_status("flex", "passed").values(),
            ]
        ),
        _figures(results.with_status("models", "passed") | results.with_status("cuda", "passed")),
        pages.table(["Stage", *(f"Jobs {status}" for status in STATUSES), "Not yet run"], counts),
    ]
    return "\n\n".join(filter(None, parts))


def _timings(rows: list[Result]) -> str:
    def milliseconds(seconds: float | None) -> str:
        return "" if seconds is None else f"{1e3 * seconds:.3f}"

    flash = {(row["workload"], row["n"]): row["training"] for row in rows if row["contender"] == FLASH}
    workloads = list(dict.fromkeys(row["workload"] for row in rows))
    lines = []
    for row in sorted(rows, key=lambda row: (workloads.index(row["workload"]), row["n"])):
        training, rival = row.get("training", {}), flash.get((row["workload"], row["n"]))
        times = [training.get(name) for name in ("seconds", "launch_seconds", "kernel_seconds")]
        peak = training.get("peak_bytes")
        lines.append(
            [
                *(row[name] for name in ("workload", "n", "contender")),
                *map(milliseconds, [row["forward"]["seconds"], *times]),
                f"{training['seconds'] / rival['seconds']:.2f} x" if training and rival else "",
                "" if peak is None else f"{peak / pages.MIB:,.0f}",
            ]
        )
    header = [
        "Workload",
        "n",
        "",
        "Forward, ms",
        "With backward",
        "Launch",
        "Kernels",
        "Against flash",
        "MiB",
    ]
    return pages.table(header, lines) if lines else ""


def _figures(results: dict[str, Result]) -> str:
    lines = []
    for job, result in results.items():
        figures = {name: x for name, x in result.items() if name not in ("status", "job_seconds")}
        cells = (f"{name.replace('_', ' ')} {round(value, 2):,}" for name, value in figures.items())
        lines.append([job, "; ".join(cells) or "passed"])
    return pages.table(["Job", "Figures"], lines) if lines else ""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu.report", description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, help="without it, the stored results are shown")
    if path := parser.parse_args().results:
        try:
            results = Results.read(path)
        except (OSError, ValueError) as error:
            parser.exit(1, f"{error}\n")
        if results.machine == REHEARSAL:
            parser.exit(1, f"{path} is from a rehearsal, and holds no GPU figures\n")
        if STORED.exists() and any(results.jobs_left.values()):
            parser.exit(1, f"{path} is not a complete run, and only one replaces the stored results\n")
        shutil.copyfile(path, STORED)
    text = section(Results.read(STORED)) if STORED.exists() else "No run on a GPU has been stored."
    pages.fill(pages.DOCS / "gpu.md", "results", text)


if __name__ == "__main__":
    main()

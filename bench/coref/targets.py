"""The memory targets of one coreference step, for the CPU and the GPU reports."""

from typing import Any

from bench import pages

GIB = 2**30
STEP_TARGETS = {"12 x 768": (16384, 6), "6 x 384": (131072, 8)}  # subwords, and at most so many GiB


def step_targets(steps: list[dict[str, Any]]) -> list[list[str]]:
    rows = []
    for size, (n, most) in STEP_TARGETS.items():
        peaks = [each["bytes"] / GIB for each in steps if (each["size"], each["n"]) == (size, n)]
        measured = pages.verdict(f"{peaks[0]:.2f} GiB", peaks[0] <= most) if peaks else "not measured"
        rows.append([f"One optimiser step, {size}, {n:,} subwords", f"at most {most} GiB", measured])
    return rows

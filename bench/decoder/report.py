"""Stores a run of the decoder's benchmarks and regenerates the tables of docs/decoder.md.

Usage: python -m bench.decoder.report [RUN.json]
"""

import math
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from bench import pages
from bench.decoder.peers import BATCH_SIZE, OURS, PEERS

RESULTS = Path(__file__).parents[1] / "results/decoder.json"
PAGE = Path(__file__).parents[2] / "docs/decoder.md"

Case = tuple[str, int]  # kind of scores, and nodes (0 for sentences)
Times = dict[Case, dict[str, float]]  # seconds per matrix, by decoder


def times_of(rows: list[dict[str, Any]], suite: str) -> Times:
    times: Times = defaultdict(dict)
    for row in rows:
        if row["suite"] == suite:
            best = times[row["kind"], row.get("nodes", 0)]
            best[row["decoder"]] = min(row["seconds"] / row["matrices"], best.get(row["decoder"], math.inf))
    return dict(times)


def speedups(times: Times, ours: str) -> dict[Case, float]:
    """Over the fastest peer, in the cases where a peer ran."""
    return {
        case: min(seconds[peer] for peer in PEERS if peer in seconds) / seconds[ours]
        for case, seconds in times.items()
        if seconds.keys() & PEERS.keys()
    }


def doublings(times: Times, ours: str) -> dict[Case, float]:
    """Each time over that at half the size."""
    return {
        (kind, nodes): seconds[ours] / times[kind, nodes // 2][ours]
        for (kind, nodes), seconds in times.items()
        if ours in seconds and (kind, nodes // 2) in times
    }


def number(value: float | None, suffix: str = "") -> str:
    if value is None:
        return "not run"
    return (f"{value:,.0f}" if value >= 100 else f"{value:#.3g}") + suffix


def label(case: Case) -> str:
    kind, nodes = case
    return f"{kind}, n = {nodes}" if nodes else kind


def comparison(times: Times) -> str:
    decoders = [*OURS, *PEERS]
    ratios = [speedups(times, ours) for ours in OURS]
    rows = [
        [label(case)]
        + [number(seconds[name] * 1e6 if name in seconds else None) for name in decoders]
        + [number(ratio.get(case), " x") for ratio in ratios]
        for case, seconds in times.items()
    ]
    return pages.table(["Scores", *decoders, "Speed-up, float32", "Speed-up, float64"], rows)


def growth_by_size(times: Times) -> str:
    sizes = sorted({nodes for kind, nodes in times if (kind, nodes // 2) in times})
    series = dict.fromkeys((kind, name) for kind, nodes in times for name in times[kind, nodes])
    rows = [
        [f"{kind}, {name}"] + [number(doublings(times, name)[kind, nodes], " x") for nodes in sizes]
        for kind, name in series
        if name not in PEERS
    ]
    return pages.table(["Scores", *(f"{nodes // 2} to {nodes}" for nodes in sizes)], rows)


def targets(sentences: Times, large: Times, growth: Times) -> str:
    def row(name: str, target: int, times: Times, *, at_most: bool = False) -> list[str]:
        cells = [name, f"at {'most' if at_most else 'least'} {target} x"]
        for ours in OURS:
            ratios = (doublings if at_most else speedups)(times, ours)
            if not ratios:
                cells.append(number(None))
                continue
            case, worst = (max if at_most else min)(ratios.items(), key=lambda item: item[1])
            met = worst <= target if at_most else worst >= target
            cells.append(pages.verdict(f"{number(worst, ' x')} ({label(case)})", met))
        return cells

    large_random = {case: seconds for case, seconds in large.items() if case[0] == "random"}
    rows = [
        row("Speed-up on batches of sentences", 8, sentences),
        row("Speed-up on one large matrix of random scores", 5, large_random),
        row("Speed-up on any input", 1, sentences | large),
        row("Time when n doubles, scores read from memory", 5, growth, at_most=True),
        row("Time when n doubles, one matrix repeated", 5, large, at_most=True),
    ]
    return pages.table(["Worst case of", "Target", "float32", "float64"], rows)


def main(arguments: list[str]) -> None:
    if arguments:
        pages.store(arguments[0], RESULTS)
    run = pages.load(RESULTS)
    sentences, large, growth = (times_of(run.rows, suite) for suite in ("sentences", "large", "growth"))
    corpus = next(row for row in run.rows if row["suite"] == "sentences")
    source = f"The {corpus['matrices']:,} sentences of {corpus['source']}, in order, {BATCH_SIZE} to a batch."
    pages.fill(PAGE, "targets", f"One thread of {run.machine}.\n\n{targets(sentences, large, growth)}")
    pages.fill(PAGE, "sentences", f"{source} Microseconds per sentence.\n\n{comparison(sentences)}")
    pages.fill(PAGE, "large", comparison(large))
    pages.fill(PAGE, "growth", growth_by_size(growth))
    pages.fill(PAGE, "repeated", growth_by_size(large | times_of(run.rows, "read")))


if __name__ == "__main__":
    main(sys.argv[1:])

"""The tables of docs/decoder.md."""

from bench import pages, stored
from bench.decoder import cases
from bench.decoder.peers import OURS, PEERS, READERS
from bench.parameters import Parameters
from bench.stored import Run

PAGE = pages.DOCS / "decoder.md"


def _seconds_a_matrix(run: Run, case: Parameters, contender: str) -> float | None:
    rows = run.where(**case, contender=contender)
    return min((row["seconds"] / row["matrices"] for row in rows), default=None)


def _speedup(run: Run, case: Parameters, ours: str) -> float | None:
    """Over the fastest peer, if one ran."""
    peers = [seconds for peer in PEERS if (seconds := _seconds_a_matrix(run, case, peer))]
    return min(peers) / _seconds_a_matrix(run, case, ours) if peers else None


def _number(value: float | None, suffix: str = "") -> str:
    if value is None:
        return "not run"
    return (f"{value:,.0f}" if value >= 100 else f"{value:#.3g}") + suffix


def _comparison(run: Run, workload: str) -> str:
    rows = []
    for case in run.distinct("workload", "scores", "n", workload=workload):
        label = f"{case['scores']}, n = {case['n']}" if case["n"] else case["scores"]
        times = [_seconds_a_matrix(run, case, name) for name in OURS | PEERS]
        speedups = [_number(_speedup(run, case, ours), " x") for ours in OURS]
        rows.append([label, *(_number(seconds and seconds * 1e6) for seconds in times), *speedups])
    return pages.table(["Scores", *OURS, *PEERS, "Speed-up, float32", "Speed-up, float64"], rows)


def _growth(run: Run, workload: str) -> str:
    sizes = cases.NODES[2:]
    series = run.distinct("scores", "contender", workload=workload)
    rows = []
    for scores, contender in (each.values() for each in series if each["contender"] not in PEERS):
        case = {"workload": workload, "scores": scores}
        seconds = {n: _seconds_a_matrix(run, case | {"n": n}, contender) for n in cases.NODES[1:]}
        label = f"no decoding, {contender}" if contender in READERS else f"{scores}, {contender}"
        rows.append([label, *(_number(seconds[n] / seconds[n // 2], " x") for n in sizes)])
    return pages.table(["Scores", *(f"{n // 2} to {n}" for n in sizes)], rows)


def write_pages(run: Run) -> None:
    row = run.where(workload="sentences")[0]
    source = f"The {row['matrices']:,} sentences of {row['source']}, in order, {row['batch']} to a batch."
    pages.fill(PAGE, "machine", f"One thread of {run.machine}.")
    pages.fill(PAGE, "sentences", f"{source} Microseconds per sentence.\n\n{_comparison(run, 'sentences')}")
    pages.fill(PAGE, "large", _comparison(run, "matrix"))
    pages.fill(PAGE, "growth", _growth(run, "uncached"))
    pages.fill(PAGE, "repeated", _growth(run, "matrix"))


if __name__ == "__main__":
    stored.report("decoder", [each for each in cases.BENCHMARKS if cases.can_run(**each)], write_pages)

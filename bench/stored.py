"""The stored results of each suite, from which the manual's figures are made."""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.parameters import Parameters, identifier

FOLDER = Path(__file__).parent / "results"

Row = dict[str, Any]  # a benchmark's parameters and `extra_info`, with its median and quartiles in seconds


@dataclass
class Run:
    machine: str
    rows: list[Row]  # a benchmark has one for each pass

    def where(self, **parameters: Any) -> list[Row]:
        return [row for row in self.rows if parameters.items() <= row.items()]

    def seconds(self, **parameters: Any) -> float | None:
        """The best median of the passes, since a shared machine has slow spells."""
        return min((row["seconds"] for row in self.where(**parameters)), default=None)

    def peak_bytes(self, **parameters: Any) -> int:
        return max(row["peak_bytes"] for row in self.where(**parameters))

    def distinct(self, *names: str, **parameters: Any) -> list[Parameters]:
        """The values that these names take together, in order of appearance."""
        found = dict.fromkeys(tuple(row[name] for name in names) for row in self.where(**parameters))
        return [dict(zip(names, values, strict=True)) for values in found]


def report(suite: str, benchmarks: list[Parameters], write_pages: Callable[[Run], None]) -> None:
    """The command line of a suite's report."""
    parser = argparse.ArgumentParser(
        prog=f"python -m bench.{suite}.report",
        description="Rewrites the manual's figures from the stored results, which a complete run replaces.",
    )
    parser.add_argument("runs", nargs="*", type=Path, help="from --benchmark-json: one file for each pass")
    paths, stored = parser.parse_args().runs, FOLDER / f"{suite}.json"
    if not paths:
        return write_pages(Run(**json.loads(stored.read_bytes())))
    try:
        run = _complete_run(paths, benchmarks)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{error}. The stored results and the manual are unchanged.\n")
    write_pages(run)
    rows = ",\n".join(map(json.dumps, run.rows))
    stored.write_text(f'{{"machine": {json.dumps(run.machine)}, "rows": [\n{rows}\n]}}\n', "utf-8")


def _complete_run(paths: list[Path], benchmarks: list[Parameters]) -> Run:
    rows = []
    for path in paths:
        try:
            data = json.loads(path.read_bytes())
            entries = [entry for entry in data["benchmarks"] if entry["params"] in benchmarks]
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{path} is not pytest-benchmark's JSON") from None
        measured = [entry["params"] for entry in entries]
        if missing := [each for each in benchmarks if each not in measured]:
            raise ValueError(
                f"{path} is not a complete run: it lacks {len(missing)} of the {len(benchmarks)} usual "
                f"benchmarks, such as {identifier(missing[0])}"
            )
        rows += map(_row, entries)
    return Run(_machine(data), rows)


def _row(entry: dict[str, Any]) -> Row:
    names = {"seconds": "median", "q1": "q1", "q3": "q3"}
    times = {ours: float(f"{entry['stats'][theirs]:.5g}") for ours, theirs in names.items()}
    return entry["params"] | entry["extra_info"] | times


def _machine(data: dict[str, Any]) -> str:
    cpu = data["machine_info"]["cpu"]
    vectors = next((name for name in ("avx512_bf16", "avx512f", "avx2") if name in cpu.get("flags", ())), "")
    return f"{cpu['brand_raw']} ({cpu['count']} cores, {vectors or cpu['arch']}), {data['datetime'][:10]}"

"""Stored benchmark runs, and the parts of the docs that are generated from them."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any


@dataclass
class Run:
    machine: str
    rows: list[dict[str, Any]]  # each benchmark's extra_info, with its median and quartiles in seconds


def load(path: Path | str) -> Run:
    """Reads pytest-benchmark's JSON, or the compact copy that `store` makes of it."""
    data = json.loads(Path(path).read_text(encoding="utf-8"))
    if "rows" in data:
        return Run(**data)
    cpu = data["machine_info"]["cpu"]
    vectors = next((name for name in ("avx512_bf16", "avx512f", "avx2") if name in cpu.get("flags", ())), "")
    machine = f"{cpu['brand_raw']} ({cpu['count']} cores, {vectors or cpu['arch']}), {data['datetime'][:10]}"
    names = {"seconds": "median", "q1": "q1", "q3": "q3"}
    rows = [
        entry["extra_info"] | {ours: float(f"{entry['stats'][theirs]:.5g}") for ours, theirs in names.items()}
        for entry in data["benchmarks"]
    ]
    return Run(machine, rows)


def store(source: Path | str, path: Path | str) -> None:
    run = asdict(load(source))
    rows = ",\n".join(json.dumps(row) for row in run["rows"])
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(f'{{"machine": {json.dumps(run["machine"])}, "rows": [\n{rows}\n]}}\n', "utf-8")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def verdict(text: str, met: bool) -> str:
    return text if met else f"{text}, **missed**"


def save_plot(figure: Any, path: Path) -> None:
    """The same figures give the same bytes."""
    import matplotlib  # A GPU machine may lack it.

    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "g2g"}):
        figure.savefig(path, metadata={"Date": None})


def fill(page: Path | str, name: str, text: str) -> None:
    """Replaces what stands between <!-- name --> and <!-- /name -->."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    section = re.compile(f"{re.escape(start)}.*?{re.escape(end)}", re.DOTALL)
    filled, count = section.subn(lambda _: f"{start}\n{text}\n{end}", Path(page).read_text(encoding="utf-8"))
    if count != 1:
        raise ValueError(f"{page} has {count} sections marked {start}, expected one")
    Path(page).write_text(filled, encoding="utf-8")

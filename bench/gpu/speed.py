"""Times the cases of gpu_cases.py and prints a line of JSON for each, as soon as it is known.

Without a GPU it rehearses tiny cases on Triton's interpreter, whose figures mean nothing.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch

from bench.gpu import cases as gpu_cases
from bench.gpu.cases import Case, Scale
from g2g.diagnostics import steps
from g2g.ops import RelationGraph
from g2g_kernels.reference import reference_attention

SECONDS_PER_TIMING = 0.25
ROUNDS = 5
CHECKED_ROWS = 16
BFLOAT16_ERROR = 2**-6  # relative, in the norm: two roundings of each side


def setting() -> tuple[Scale, torch.device]:
    if torch.cuda.is_available():
        return gpu_cases.FULL, torch.device("cuda")
    return gpu_cases.REHEARSAL, torch.device("cpu")


def measure(case: Case, scale: Scale, device: torch.device, *, compile_only: bool = False) -> dict[str, Any]:
    before = torch.cuda.memory_allocated() if device.type == "cuda" else 0
    attend, inputs = gpu_cases.contender(case.contender), gpu_cases.arguments(case, scale, device)
    forward, training = steps.forward_step(attend, inputs), steps.training_step(attend, inputs)
    if (case.contender, case.workload) != (gpu_cases.SDPA, "dropout"):  # Its mask is its own.
        check(attend, inputs)
    if case.contender == gpu_cases.FLEX and device.type == "cpu":  # It has no backward there.
        training = forward
    forward()
    training()
    if compile_only:
        return {}
    memory = peak_bytes(training) - before if device.type == "cuda" else 0
    return {"forward": timing(forward, device), "training": timing(training, device), "bytes": memory}


def check(attend: Callable[..., torch.Tensor], inputs: dict[str, Any]) -> None:
    """The first rows of the first head against the formula. The test suite checks the gradients."""
    first = inputs | {name: inputs[name][:1, :1].float() for name in ("query", "key", "value")}
    first["query"] = first["query"][:, :, :CHECKED_ROWS]
    labels = first["relations"] = first_labels(inputs.get("relations"), first["key"])
    if (segments := first.pop("segments", None)) is not None:
        first["attn_mask"] = (segments[0, :CHECKED_ROWS, None] == segments) | (labels > 0)
    torch.manual_seed(0)
    expected = reference_attention(**first)
    torch.manual_seed(0)
    got = attend(**inputs)[:1, :1, :CHECKED_ROWS]
    error = float((got - expected).norm() / expected.norm())
    if not error < BFLOAT16_ERROR:
        raise ArithmeticError(f"the output's relative error is {error:.2g}")


def first_labels(relations: RelationGraph | torch.Tensor | None, key: torch.Tensor) -> torch.Tensor:
    """[CHECKED_ROWS, Nk], without the whole matrix, which a long document could not hold."""
    if isinstance(relations, torch.Tensor):
        return relations[0, :CHECKED_ROWS]
    labels = torch.zeros(CHECKED_ROWS, key.shape[2], dtype=torch.long, device=key.device)
    if relations is not None:
        row, col, label = relations._layout.edges()
        checked = row < CHECKED_ROWS
        labels[row[checked], col[checked]] = label[checked]
    return labels


def timing(step: Callable[[], object], device: torch.device) -> dict[str, float]:
    """Seconds per call when calls follow each other, so the host's share shows where it is the larger."""

    def seconds_each(calls: int) -> float:
        wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            step()
        wait()
        return (time.perf_counter() - start) / calls

    first = seconds_each(1)
    calls = max(1, round(SECONDS_PER_TIMING / ROUNDS / first))
    rounds = ROUNDS if first < SECONDS_PER_TIMING and device.type == "cuda" else 1
    samples = [seconds_each(calls) for _ in range(rounds)]
    return {"median": statistics.median(samples), "least": min(samples), "most": max(samples)}


def peak_bytes(step: Callable[[], object]) -> int:
    torch.cuda.reset_peak_memory_stats()
    step()
    return torch.cuda.max_memory_allocated()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--compile", metavar="I/N", help="only fill the compilers' caches, for every Nth case"
    )
    share = parser.parse_args().compile
    index, count = map(int, (share or "0/1").split("/"))
    scale, device = setting()
    torch._dynamo.config.recompile_limit = 64  # Beyond it FlexAttention would quietly run uncompiled.
    if device.type == "cuda":  # cuBLAS keeps a workspace per thread, which is no contender's memory.
        square = torch.ones(64, 64, device=device, requires_grad=True)
        (square @ square).sum().backward()
    for case in list(gpu_cases.cases(scale, device))[index::count]:
        try:
            result = measure(case, scale, device, compile_only=share is not None)
        except Exception as error:  # One contender's failure must not cost the others' figures.
            result = {"error": f"{type(error).__name__}: {error}"[:1000]}
        print(json.dumps(asdict(case) | result), flush=True)


if __name__ == "__main__":
    main()

"""Builds, tests and benchmarks on a GPU within a time limit, and writes all results to one JSON file.

Compiling kernels takes most of the time, so the tests run in a process per core while the benchmarks' kernels
compile beside them. Timing starts when the GPU is free. A stage past its deadline is ended and reported.
"""

import argparse
import datetime
import importlib.metadata
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch

from bench.coref.targets import STEP_TARGETS

ROOT = Path(__file__).parents[2]
# Seconds from the start. A stage that ends early leaves its time to the next.
DEADLINES = {"build": 100, "tests": 330, "benchmarks": 400, "cuda": 465}
MAX_PROCESSES = 16
PYTEST = [sys.executable, "-m", "pytest", "-p", "bench.gpu.plugin", "-v", "--tb=short"]
GPU_TESTS = ["tests/attention", "tests/gpu", "tests/cuda", "--gpu-only"]
REHEARSED_TESTS = ["tests/attention", "-k", "interpreted and test_label_counts"]


class Stages:
    def __init__(self, folder: Path) -> None:
        self.folder, self.start = folder, time.monotonic()
        self.records: dict[str, dict[str, Any]] = {}

    def run(self, name: str, commands: list[list[str]], helpers: list[list[str]] | None = None) -> list[str]:
        """Runs the commands side by side and returns their outputs. `helpers` may fail or be cut short."""
        began, everything = time.monotonic(), commands + (helpers or [])
        logs = [self.folder / f"{name}-{index}.log" for index in range(len(everything))]
        processes = [_spawn(command, log) for command, log in zip(everything, logs, strict=True)]
        try:
            codes = [_wait(process, self.start + DEADLINES[name]) for process in processes][: len(commands)]
        finally:
            for process in processes:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
        outputs = [log.read_text(errors="replace") for log in logs[: len(commands)]]
        status = "out of time" if None in codes else "failed" if any(codes) else "passed"
        self.records[name] = {"status": status, "seconds": round(time.monotonic() - began)}
        print(name, self.records[name], flush=True)
        for code, output in zip(codes, outputs, strict=True):
            if code != 0:
                print(output[-3000:], flush=True)
        return outputs


def _spawn(command: list[str], log: Path) -> subprocess.Popen[bytes]:
    environment = {"OMP_NUM_THREADS": "1", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"} | dict(os.environ)
    if not torch.cuda.is_available():
        environment["TRITON_INTERPRET"] = "1"
    with log.open("wb") as output:
        return subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=output, stderr=output, start_new_session=True
        )


def _wait(process: subprocess.Popen[bytes], deadline: float) -> int | None:
    try:
        return process.wait(max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        return None


def build(stages: Stages, cores: int) -> None:
    """With CMake alone, into the source tree: pip would want the network."""
    environment = []
    if torch.cuda.is_available():
        environment = ["TORCH_CUDA_ARCH_LIST={}.{}".format(*torch.cuda.get_device_capability())]
    script = 'cmake -S . -B "$0" -DPython_EXECUTABLE="$1" && cmake --build "$0" --parallel "$2"'
    arguments = [str(stages.folder / "cmake"), sys.executable, str(cores)]
    stages.run("build", [["env", *environment, "sh", "-c", script, *arguments]])


def test(stages: Stages, cores: int, selection: list[str], steps: dict[str, int]) -> dict[str, Any]:
    """Coreference `steps` run beside the tests: allocated memory is each process's own."""
    commands = [[*PYTEST, *selection, f"--shard={i}/{cores}"] for i in range(cores)]
    compilers = max(1, cores // 4)
    warm_up = [
        [sys.executable, "-m", "bench.gpu.speed", f"--compile={i}/{compilers}"] for i in range(compilers)
    ]
    commands += [[sys.executable, "-m", "bench.coref.step", size, str(n)] for size, n in steps.items()]
    outputs = stages.run("tests", commands, warm_up)
    return summarise(outputs[:cores]) | {"coref_steps": json_lines("\n".join(outputs[cores:]))}


def summarise(outputs: list[str]) -> dict[str, Any]:
    """Of what gpu_plugin.py printed in each process."""
    lines = [line for output in outputs for line in json_lines(output)]
    outcomes = list({line["test"]: line["outcome"] for line in lines if "test" in line}.values())
    return {
        "passed": outcomes.count("passed"),
        "skipped": outcomes.count("skipped"),
        "failed": {line["test"]: line["details"] for line in lines if line.get("outcome") == "failed"},
        "unfinished_shards": len(outputs) - sum("finished" in line for line in lines),
    }


def json_lines(output: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in output.splitlines() if line.startswith('{"') and line.endswith("}")]


def machine() -> str:
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    triton = importlib.metadata.version("triton")
    return f"{device}, torch {torch.__version__}, Triton {triton}, {datetime.date.today()}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file; logs go to build/gpu-check")
    parser.add_argument("--then", metavar="COMMAND", help="a shell command that checks the CUDA C++ kernels")
    parser.add_argument(
        "--rehearse", action="store_true", help="tiny sizes on the interpreter, with no build"
    )
    options = parser.parse_args()
    if options.rehearse == torch.cuda.is_available():
        parser.error(
            "--rehearse is for a machine without a GPU" if options.rehearse else "torch finds no GPU"
        )

    folder = ROOT / "build/gpu-check"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    stages, cores = Stages(folder), min(len(os.sched_getaffinity(0)), MAX_PROCESSES)
    if not options.rehearse:
        build(stages, cores)
    steps = {"tiny": 256} if options.rehearse else {size: n for size, (n, _) in STEP_TARGETS.items()}
    tests = test(stages, cores, REHEARSED_TESTS if options.rehearse else GPU_TESTS, steps)
    rows = json_lines(stages.run("benchmarks", [[sys.executable, "-m", "bench.gpu.speed"]])[0])
    cuda_output = stages.run("cuda", [["sh", "-c", options.then]])[0] if options.then else ""
    results = {
        "machine": machine(),
        "is_rehearsal": options.rehearse,
        "stages": stages.records,
        "tests": tests,
        "rows": rows,
        "cuda_output": cuda_output.splitlines()[-100:],
    }
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    errors = [row for row in rows if "error" in row]
    counts = tests | {"failed": len(tests["failed"])}
    print(*tests["failed"], counts, *errors, f"Results are in {options.results}.", sep="\n")
    return int(bool(errors) or any(record["status"] != "passed" for record in stages.records.values()))


if __name__ == "__main__":
    sys.exit(main())

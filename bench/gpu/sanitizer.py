"""Runs the CUDA kernels' own tests under compute-sanitizer."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

TOOLS = ("memcheck", "racecheck", "synccheck")
LIMIT_SECONDS = 80
TESTS = ["tests/cuda/test_kernels.py", "--gpu-only", "-k", "(random and gpu-0) or every_length or misaligned"]
_OUT_OF_TIME = 124  # the exit status of `timeout`


def find() -> str | None:
    """On PATH, or beside nvcc."""
    nvcc = shutil.which("nvcc")
    beside_nvcc = nvcc and shutil.which("compute-sanitizer", path=Path(nvcc).resolve().parent)
    return shutil.which("compute-sanitizer") or beside_nvcc


def run(tool: str) -> dict[str, Any]:
    if not (sanitizer := find()):
        return {"tool": tool, "status": "not run", "why": "compute-sanitizer is not on PATH or beside nvcc"}
    options = ["--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=g2g"]
    done = subprocess.run(
        ["timeout", str(LIMIT_SECONDS), sanitizer, *options, sys.executable, "-m", "pytest", "-xq", *TESTS],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},  # Torch's pools would hide an overrun.
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if "Device not supported" in done.stdout:  # as in some sandboxes
        return {"tool": tool, "status": "not run", "why": "compute-sanitizer does not support this device"}
    status = {0: "passed", _OUT_OF_TIME: "out of time"}.get(done.returncode, "failed")
    return {"tool": tool, "status": status, "output": done.stdout[-(200 if status == "passed" else 2000) :]}

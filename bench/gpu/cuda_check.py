"""What only a GPU can show of the CUDA kernels: bandwidth, graph capture and compute-sanitizer's verdict.

Prints a line of JSON for each result as soon as it is known.
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from bench import workloads
from bench.gpu import bandwidth as cuda_bandwidth
from bench.gpu import capture as cuda_capture
from bench.gpu import sanitizer as cuda_sanitizer
from bench.gpu import speed as gpu_speed
from bench.gpu.cases import DTYPE
from g2g_kernels import cuda, native
from g2g_kernels.cuda_edges import CudaEdges
from g2g_kernels.triton_backend import edges as triton_edges


def report(check: str, result: dict[str, Any]) -> None:
    print(json.dumps({"check": check} | result), flush=True)


def rehearse() -> int:
    for row in cuda_bandwidth.measure({"triton": triton_edges}, *gpu_speed.setting()):
        report("rehearsal, whose figures mean nothing", row)
    report("compute-sanitizer", {"found": cuda_sanitizer.find()})
    return 0


def check_on_gpu() -> int:
    scale, device = gpu_speed.setting()
    if reason := cuda.why_not(device, DTYPE, workloads.HEAD_SIZE):
        report("back end", {"status": "failed", "why": reason})
        return 1
    report("back end", {"status": "passed", "build": cuda.describe()})
    halves = {"cuda": CudaEdges(native.load("_cuda")), "triton": triton_edges}
    for row in cuda_bandwidth.measure(halves, scale, device):
        report("bandwidth", row)

    with ThreadPoolExecutor() as pool:  # The timing is over, so the rest may share the GPU.
        verdicts = pool.map(cuda_sanitizer.run, cuda_sanitizer.TOOLS)
        try:
            capture = {"status": "passed" if cuda_capture.replay_matches_eager(scale, device) else "failed"}
        except RuntimeError as error:  # The sanitizer's verdicts are still wanted.
            capture = {"status": "failed", "why": str(error)[:1000]}
        report("graph capture", capture)
        statuses = {capture["status"]}
        for verdict in verdicts:
            report("compute-sanitizer", verdict)
            statuses.add(verdict["status"])
    return int(not statuses <= {"passed", "not run"})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes on the host build")
    is_rehearsal = parser.parse_args().rehearse
    if is_rehearsal == torch.cuda.is_available():
        parser.error("--rehearse is for a machine without a GPU" if is_rehearsal else "torch finds no GPU")
    return rehearse() if is_rehearsal else check_on_gpu()


if __name__ == "__main__":
    sys.exit(main())

"""Peak memory. The host's is as the operating system sees it, so native scratch memory counts too."""

import ctypes
import gc
import re
import resource
import sys
from collections.abc import Callable
from pathlib import Path

import psutil
import torch

_HOST = torch.device("cpu")


def peak_bytes(function: Callable[[], object], device: torch.device = _HOST) -> int | None:
    """How far memory rises during the call: allocated on CUDA, resident on Linux with glibc, else None."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        function()
        return torch.cuda.max_memory_allocated(device) - before
    if device.type != "cpu":
        return None
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # Otherwise the call reuses freed pages unseen.
        Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    except OSError:
        return None
    before = _high_water_mark()
    result = function()
    peak = _high_water_mark()
    del result  # Held until now: the kernel updates the mark lazily, but reports at least the current size.
    return peak - before


def peak_so_far(device: torch.device) -> int:
    """Bytes since the process began: allocated on a GPU, and otherwise resident."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "linux":  # There, getrusage also counts the process that started this one.
        return _high_water_mark()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return psutil.virtual_memory().available
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def in_mebibytes(count: int | None) -> str:
    return "not measured" if count is None else f"{count / 2**20:,.1f} MiB"


def _high_water_mark() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])

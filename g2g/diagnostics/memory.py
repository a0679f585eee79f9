"""Peak memory. The host's is as the operating system sees it, so native scratch memory counts too."""

import ctypes
import gc
import re
import resource
import sys
from collections.abc import Callable
from pathlib import Path

import torch


def peak_bytes(function: Callable[[], object]) -> int | None:
    """How far resident memory rises during the call. None except on Linux with glibc."""
    gc.collect()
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


def _high_water_mark() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])

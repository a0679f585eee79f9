"""A pytest plug-in for test processes that share one GPU."""

import torch


def pytest_runtest_logfinish() -> None:
    """A test of 64-bit offsets takes over 4 GB. Torch would keep that, in every process that ran one."""
    if torch.cuda.is_initialized() and torch.cuda.memory_reserved() > 2**30:
        torch.cuda.empty_cache()

"""The pytest plug-in of gpu_check.py, whose test processes share one GPU and are killed at a deadline."""

import json

import pytest
import torch


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """Prints each result at once: pytest's own reports come at the end, which a process may not reach."""
    if report.when == "call" or not report.passed:
        details = report.longreprtext[-3000:] if report.failed else ""
        _say(test=report.nodeid, outcome=report.outcome, details=details)


def pytest_runtest_logfinish() -> None:
    """A test of 64-bit offsets takes over 4 GB. Torch would keep that, in every process that ran one."""
    if torch.cuda.is_initialized() and torch.cuda.memory_reserved() > 2**30:
        torch.cuda.empty_cache()


def pytest_sessionfinish() -> None:
    _say(finished=True)


def _say(**fields: object) -> None:
    print("\n" + json.dumps(fields), flush=True)

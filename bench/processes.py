"""Benchmarks that run as a process, whose peak memory is its own."""

import json
import os
import subprocess
import sys
from typing import Any


def rows_of(benchmark: Any, *arguments: object) -> list[dict[str, Any]]:
    """Python, run once with these arguments, prints a JSON object a line."""
    command = [sys.executable, *map(str, arguments)]
    options = {"text": True, "env": os.environ | {"THP_MEM_ALLOC_ENABLE": "1"}}
    output = benchmark.pedantic(subprocess.check_output, [command], options, rounds=1)
    return [json.loads(line) for line in output.splitlines()]

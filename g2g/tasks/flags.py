"""Types of command-line values."""

import argparse
import math
import re
from collections.abc import Callable
from typing import TypeVar

Number = TypeVar("Number", int, float)


def at_least(lowest: Number) -> Callable[[str], Number]:
    def number(text: str) -> Number:
        value = type(lowest)(text)
        if not lowest <= value < math.inf:
            raise argparse.ArgumentTypeError(f"expected {lowest} or more, got {text}")
        return value

    return number


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"expected a number from 0 to 1, got {text}")
    return float(text)


def byte_count(text: str) -> int:
    """GB is a power of 1,000; GiB and G are powers of 1,024."""
    if not (match := re.fullmatch(r"([0-9]*\.?[0-9]+) ?([KMGT])(IB|B|)", text.upper())):
        raise argparse.ArgumentTypeError(f"expected a size with its unit, such as 8GiB or 500MB, got {text}")
    return int(float(match[1]) * (1000 if match[3] == "B" else 1024) ** (1 + "KMGT".index(match[2])))

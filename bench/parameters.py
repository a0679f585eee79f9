"""A benchmark's parameters are plain values in a dict. Those that differ only in "contender" are one case."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Parameters = dict[str, Any]

_LEFT_OUT_OF_IDS = {"batch": 1, "heads": 12, "head_size": 64, "device": "cpu", "threads": 2}


def grid(**values: Any) -> list[Parameters]:
    """Every combination of the values that are tuples. The last name changes fastest."""
    axes = [value if isinstance(value, tuple) else (value,) for value in values.values()]
    return [dict(zip(values, combination, strict=True)) for combination in itertools.product(*axes)]


def vary(benchmarks: Iterable[Parameters], chosen: Mapping[str, Sequence[Any]]) -> list[Parameters]:
    """With the chosen values in place of their own. None marks a parameter that does not apply.

    The contenders of a case stay neighbours, so that they meet the machine in the same state.
    """
    cases: dict[str, dict[str, Parameters]] = {}
    for usual in benchmarks:
        changes = {name: tuple(values) for name, values in chosen.items() if usual.get(name) is not None}
        for varied in grid(**usual | changes):
            cases.setdefault(title(varied), {})[varied["contender"]] = varied
    return [varied for contenders in cases.values() for varied in contenders.values()]


def identifier(parameters: Parameters) -> str:
    """Words that `-k` can name. Saved runs are compared by it, so no two shapes share one."""
    return "-".join(
        value if isinstance(value, str) else f"{name}{value}"
        for name, value in parameters.items()
        if value not in (None, _LEFT_OUT_OF_IDS.get(name))
    )


def title(parameters: Parameters) -> str:
    """Of the case's table. Lengths are padded, since the plug-in sorts its tables by title."""
    words = []
    for name, value in parameters.items():
        if name == "contender" or value is None:
            continue
        if isinstance(value, str):
            words.append(value)
        else:
            words.append(f"n={value:6}" if name == "n" else f"{name}={value}")
    return " ".join(words)

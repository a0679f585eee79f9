"""One folder for each task. Its `model` has the class `Model`; its `recipe` has the flags and `prepare`."""

import importlib
from types import ModuleType
from typing import Any

from g2g.errors import InputError

NAMES = ("parser", "transition", "srl", "coref", "collocation", "graph")


def model_class(name: str) -> Any:
    if name not in NAMES:
        raise InputError(f"this g2g has no task {name!r}, only {', '.join(NAMES)}; upgrade it")
    return importlib.import_module(f"g2g.tasks.{name}.model").Model


def recipe(name: str) -> ModuleType:
    return importlib.import_module(f"g2g.tasks.{name}.recipe")

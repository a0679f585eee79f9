"""Loads the compiled modules on first use, so that the package imports without them."""

import functools
import importlib
from types import ModuleType


@functools.cache
def _import(name: str) -> ModuleType | ImportError:
    try:
        return importlib.import_module(f"g2g_kernels.{name}")
    except ImportError as error:
        return error


def import_error(name: str) -> ImportError | None:
    module = _import(name)
    return module if isinstance(module, ImportError) else None


def why_missing(name: str) -> str | None:
    """Why the compiled module cannot be used, or None if it can."""
    if error := import_error(name):
        return f"its compiled module did not load ({error}); reinstall g2g-kernels with a C++20 compiler"
    return None


def load(name: str) -> ModuleType:
    module = _import(name)
    if isinstance(module, ImportError):
        raise RuntimeError(f"g2g cannot run this: {why_missing(name)}") from module
    return module

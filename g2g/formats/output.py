"""Writes the file that a user names, whole or not at all."""

import contextlib
import functools
import io
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from g2g.errors import InputError

STREAM = "-"


@contextlib.contextmanager
def replacing(path: str) -> Iterator[TextIO]:
    """The text appears only once it is whole, so a failure leaves an earlier file as it was.

    Only the contents of an earlier file change: it keeps its permissions, its owner and its links.
    """
    if path == STREAM:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        yield sys.stdout
        return
    if Path(path).is_dir():
        raise InputError(f"{path}: expected the name of a file to write, and this is a folder")
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device is written to, never replaced.
        with open(path, "w", encoding="utf-8", newline="\n") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".g2g-{secrets.token_hex(8)}.partial")
    # The earlier file may be private, and then so is its successor while it is being written.
    opener = functools.partial(os.open, mode=0o600 if target.exists() else 0o666)
    try:
        with open(partial, "x", encoding="utf-8", newline="\n", opener=opener) as file:
            yield file
        _take_place(partial, target)
    except OSError as error:
        if error.filename == str(partial):
            error.filename = path  # The name that the user knows.
        raise
    finally:
        partial.unlink(missing_ok=True)


def _take_place(partial: Path, target: Path) -> None:
    if target.exists():
        old, new = target.stat(), partial.stat()
        if old.st_nlink > 1 or (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
            shutil.copyfile(partial, target)  # No new file could have its other names, or its owner.
            return
        shutil.copystat(target, partial)  # Access control lists too.
        partial.touch()
    partial.replace(target)

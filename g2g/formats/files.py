"""Paths to documents and back. A suffix gives the format, and a folder stands for its files."""

import contextlib
import io
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from g2g.formats import conllu, text
from g2g.formats.document import Document

STREAM = "-"
READERS = {"conllu": conllu.read, "conll": conllu.read, "txt": text.read}
_WRITERS = {"conllu": conllu.write, "conll": conllu.write}


def read(paths: Iterable[str], stream_format: str = "conllu") -> Iterator[Document]:
    """A missing file or unknown format is an error at once. The files' contents are read lazily."""
    files = [file for path in paths for file in _expand(path)]
    formats = [stream_format if file == STREAM else _format_of(file, READERS) for file in files]
    return (document for pair in zip(files, formats, strict=True) for document in _read_file(*pair))


def write(documents: Iterable[Document], path: str) -> None:
    writer = _WRITERS["conllu" if path == STREAM else _format_of(path, _WRITERS)]
    with replacing(path) as file:
        file.writelines(writer(documents))


@contextlib.contextmanager
def replacing(path: str) -> Iterator[TextIO]:
    """The file appears only once it is whole, so a failure leaves an earlier one as it was."""
    if path == STREAM:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        yield sys.stdout
        return
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        with partial.open("w", encoding="utf-8", newline="\n") as file:
            yield file
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _expand(path: str) -> list[str]:
    if path == STREAM or (Path(path).exists() and not Path(path).is_dir()):
        return [path]
    if not Path(path).exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    files = [
        file for file in sorted(Path(path).iterdir()) if file.is_file() and not file.name.startswith(".")
    ]
    if skipped := [file.name for file in files if _suffix(file) not in READERS]:
        print(f"{path}: skipping files of no known format: {', '.join(skipped)}", file=sys.stderr)
    if len(skipped) == len(files):
        raise ValueError(f"{path}: expected a folder with {_listed(READERS)} files, and it has none")
    return [str(file) for file in files if file.name not in skipped]


def _suffix(path: str | Path) -> str:
    return Path(path).suffix.lower().removeprefix(".")


def _listed(formats: Iterable[str]) -> str:
    return " or ".join(f".{name}" for name in formats)


def _format_of(path: str, known: Iterable[str]) -> str:
    if _suffix(path) not in known:
        raise ValueError(f"{path}: expected a name that ends in {_listed(known)}, which gives its format")
    return _suffix(path)


def _read_file(path: str, format_name: str) -> Iterator[Document]:
    name, source = ("standard input", sys.stdin.fileno()) if path == STREAM else (path, path)
    # Line ends stay as they are, so that offsets count the file's own characters.
    with open(
        source, encoding="utf-8-sig", errors="surrogateescape", newline="", closefd=path != STREAM
    ) as file:
        yield from READERS[format_name](_checked(file, name), name)


def _checked(lines: Iterable[str], name: str) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        try:
            line.encode()
        except UnicodeEncodeError:
            raise ValueError(f"{name}:{number}: this is not UTF-8; save the file in that encoding") from None
        yield line

"""Paths to documents and back. A suffix gives the format, and a folder stands for its files."""

import itertools
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from g2g.errors import InputError
from g2g.formats import layouts
from g2g.formats.document import Document
from g2g.formats.output import STREAM, replacing

_LINES_TO_GUESS_BY = 2000


def read(paths: Iterable[str], given_format: str | None = None, task: str = "parser") -> Iterator[Document]:
    """A missing file or unknown format is an error at once. The files' contents are read lazily."""
    known = layouts.readers(task)
    files = [file for path in paths for file in _expand(path, known)]
    readers = [known[_format_of(file, known, given_format)] for file in files]
    return (
        document
        for file, reader in zip(files, readers, strict=True)
        for document in reader(lines(file), _name(file))
    )


def write(
    documents: Iterable[Document], path: str, stream_format: str | None = None, task: str = "parser"
) -> None:
    known = layouts.writers(task)
    writer = known[_format_of(path, known, stream_format if path == STREAM else None)]
    with replacing(path) as file:
        file.writelines(writer(documents))


def output_format(path: str, given_format: str | None, task: str) -> str:
    """For the annotation of `path`: its own format, or the task's first if that cannot be written."""
    readers, writers = layouts.readers(task), layouts.writers(task)
    own = _format_of(_expand(path, readers)[0], readers, given_format)
    return own if own in writers else next(iter(writers))


def guess_task(path: str) -> str:
    """Whose annotation the file holds. A pipe can be read only once, and is taken for a treebank."""
    files = [Path(path)] if not Path(path).is_dir() else _visible_files(path)
    first = next((file for file in files if file.is_file() and _suffix(file) in layouts.SUFFIXES), None)
    if path == STREAM or first is None:
        return "parser"
    return layouts.guess_task(
        _suffix(first), "".join(itertools.islice(lines(str(first)), _LINES_TO_GUESS_BY))
    )


def _visible_files(folder: str) -> list[Path]:
    return [file for file in sorted(Path(folder).iterdir()) if file.is_file() and file.name[0] != "."]


def _expand(path: str, known: Collection[str]) -> list[str]:
    if path == STREAM or (Path(path).exists() and not Path(path).is_dir()):
        return [path]
    if not Path(path).exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    files = _visible_files(path)
    if skipped := [file.name for file in files if _suffix(file) not in known]:
        warnings.warn(f"{path}: skipping files of no known format: {', '.join(skipped)}", stacklevel=1)
    if len(skipped) == len(files):
        raise InputError(f"{path}: expected a folder with {_listed(known)} files, and it has none")
    return [str(file) for file in files if file.name not in skipped]


def _suffix(path: str | Path) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    return "conll" if suffix.endswith("_conll") else layouts.ALIASES.get(suffix, suffix)


def _listed(formats: Iterable[str]) -> str:
    return " or ".join(f".{name}" for name in formats)


def _format_of(path: str, known: Collection[str], given: str | None) -> str:
    if given is not None and given not in known:
        raise InputError(f"--input-format: expected {' or '.join(known)} for this task, got {given}")
    if given is not None or path == STREAM:
        return given or ("conllu" if "conllu" in known else next(iter(known)))
    if _suffix(path) not in known:
        raise InputError(f"{path}: expected a name that ends in {_listed(known)}, which gives its format")
    return _suffix(path)


def _name(path: str) -> str:
    return "standard input" if path == STREAM else path


def lines(path: str) -> Iterator[str]:
    source = sys.stdin.fileno() if path == STREAM else path
    # Line ends stay as they are, so that offsets count the file's own characters.
    with open(
        source, encoding="utf-8-sig", errors="surrogateescape", newline="", closefd=path != STREAM
    ) as file:
        for number, line in enumerate(file, 1):
            try:
                line.encode()
            except UnicodeEncodeError:
                cause = "this is not UTF-8; save the file in that encoding"
                raise InputError(f"{_name(path)}:{number}: {cause}") from None
            yield line

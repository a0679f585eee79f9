"""Paths to documents and back. A suffix gives the format, and a folder stands for its files."""

import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Protocol, runtime_checkable

from g2g.errors import InputError
from g2g.formats import conllu, text
from g2g.formats.document import Document
from g2g.formats.output import STREAM, replacing
from g2g.formats.splitting import DEFAULT_LANGUAGE, check_language


class Layout(Protocol):
    """How a task's annotation stands in one kind of file. A module with these two functions is one."""

    def read(self, lines: Iterable[str], file: str) -> Iterator[Document]: ...

    def write(self, documents: Iterable[Document]) -> Iterator[str]: ...


@runtime_checkable
class ScoredLayout(Protocol):
    """A layout with room for probabilities. It always reads them, and without `scores` writes none."""

    SCORES: str  # the field or key that holds them

    def write(self, documents: Iterable[Document], scores: bool = False) -> Iterator[str]: ...


Layouts = Mapping[str, Layout]  # by suffix; the first is the one for the annotation of raw text
TREEBANK: Layouts = {"conllu": conllu, "conll": conllu}
RAW_TEXT = "txt"
_ALIASES = {"jsonlines": "jsonl", "key": "conll", "response": "conll"}


def read(
    paths: Iterable[str],
    layouts: Layouts = TREEBANK,
    given_format: str | None = None,
    annotated: bool = False,
    language: str = DEFAULT_LANGUAGE,
) -> Iterator[Document]:
    """A missing file or unknown format is an error at once. The files' contents are read lazily.

    Where files must be `annotated`, raw text is refused, and skipped with a warning in a folder.
    """
    check_language(language)
    known = [*layouts, RAW_TEXT]
    in_folders = layouts if annotated and given_format is None else known
    formats = [
        (file, _format_of(file, known, given_format)) for path in paths for file in _expand(path, in_folders)
    ]
    for file, suffix in formats:
        if annotated and suffix == RAW_TEXT:
            raise InputError(f"{_name(file)}: raw text has no annotation; expected {_listed(layouts)}")
    return (document for file, suffix in formats for document in _read_file(file, suffix, layouts, language))


def _read_file(file: str, suffix: str, layouts: Layouts, language: str) -> Iterator[Document]:
    if suffix != RAW_TEXT:
        yield from layouts[suffix].read(lines(file), _name(file))
        return
    for document in text.read(lines(file), _name(file), language):
        if file != STREAM:  # A name need not be UTF-8, as the output must.
            document.name = Path(file).stem.encode(errors="replace").decode()
        yield document


def write(
    documents: Iterable[Document],
    path: str,
    layouts: Layouts = TREEBANK,
    stream_format: str | None = None,
    scores: bool = False,
) -> None:
    suffix = _format_of(path, layouts, stream_format if path == STREAM else None)
    scored = {name: layout for name, layout in layouts.items() if isinstance(layout, ScoredLayout)}
    if scores and suffix not in scored:
        others = f"; {_listed(scored)} has" if scored else ""
        warnings.warn(
            f"--scores: none are written, since .{suffix} has no room for them{others}", stacklevel=1
        )
    with replacing(path) as file:
        if scores and suffix in scored:
            file.writelines(scored[suffix].write(documents, scores=True))
        else:
            file.writelines(layouts[suffix].write(documents))


def output_format(path: str, layouts: Layouts, given_format: str | None) -> str:
    """For the annotation of `path`: its own format, or the first layout for raw text."""
    known = [*layouts, RAW_TEXT]
    suffix = _format_of(_expand(path, known)[0], known, given_format)
    return next(iter(layouts)) if suffix == RAW_TEXT else suffix


def first_file(path: str, suffixes: Collection[str]) -> Path | None:
    """The file itself, or the first in a folder, if it has one of these suffixes. A pipe is none."""
    files = _visible_files(path) if Path(path).is_dir() else [Path(path)]
    return next((file for file in files if file.is_file() and suffix_of(file) in suffixes), None)


def _visible_files(folder: str) -> list[Path]:
    return [file for file in sorted(Path(folder).iterdir()) if file.is_file() and file.name[0] != "."]


def _expand(path: str, known: Collection[str]) -> list[str]:
    if path == STREAM or (Path(path).exists() and not Path(path).is_dir()):
        return [path]
    if not Path(path).exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    files = _visible_files(path)
    skipped = [file.name for file in files if suffix_of(file) not in known]
    if len(skipped) == len(files):
        raise InputError(f"{path}: expected a folder with {_listed(known)} files, and it has none")
    if skipped:
        warnings.warn(f"{path}: skipping what is not {_listed(known)}: {', '.join(skipped)}", stacklevel=1)
    return [str(file) for file in files if file.name not in skipped]


def suffix_of(path: str | Path) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    return "conll" if suffix.endswith("_conll") else _ALIASES.get(suffix, suffix)


def _listed(formats: Iterable[str]) -> str:
    return " or ".join(f".{name}" for name in formats)


def _format_of(path: str, known: Collection[str], given: str | None) -> str:
    if given is not None and given not in known:
        raise InputError(f"--input-format: expected {' or '.join(known)} for this task, got {given}")
    if given is not None or path == STREAM:
        return given or ("conllu" if "conllu" in known else next(iter(known)))
    if suffix_of(path) not in known:
        raise InputError(f"{path}: expected a name that ends in {_listed(known)}, which gives its format")
    return suffix_of(path)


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

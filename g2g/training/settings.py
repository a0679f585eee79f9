"""What decides a run's result. `training.json` records it, and a resumed run must repeat it."""

import dataclasses
import hashlib
from collections.abc import Iterable
from typing import Any

from g2g.formats.document import Document
from g2g.tasks.options import TrainingOptions

# The first release's digest had these fields. Any other joins it only when set, so older runs resume.
_ALWAYS_HASHED = ("sentences", "text", "clusters", "name")


def settings_of(options: TrainingOptions) -> dict[str, Any]:
    """Documents are recorded by their digest."""
    settings = {name: getattr(options, name) for name, flag in options.flags().items() if flag.is_setting}
    for name, value in settings.items():
        if isinstance(value, list) and any(isinstance(item, Document) for item in value):
            settings[name] = digest(value)
    return settings


def digest(data: Iterable[Document | str]) -> str:
    total = hashlib.sha256()
    for item in data:
        total.update((_described(item) if isinstance(item, Document) else ascii(item)).encode())
    return f"sha256:{total.hexdigest()[:16]}"


def _described(document: Document) -> str:
    """A field that the document's `repr` leaves out never counts."""
    blank = vars(type(document)([]))
    values = {
        field.name: getattr(document, field.name) for field in dataclasses.fields(document) if field.repr
    }
    shown = (
        f"{name}={value!a}"
        for name, value in values.items()
        if name in _ALWAYS_HASHED or value != blank[name]
    )
    return f"Document({', '.join(shown)})"

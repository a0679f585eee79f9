"""A document's entities, highlighted in its text."""

import html
from collections import Counter

from g2g.formats.document import Document
from g2g.show.page import Section, View
from g2g.show.spans import Mark, marked


def _sections(document: Document) -> list[Section]:
    """A cluster's mentions share a number and a colour. A singleton has neither."""
    entities = [cluster for cluster in document.clusters if len(cluster) > 1]
    marks = [
        Mark(span.words, str(number), number) for number, each in enumerate(entities, 1) for span in each
    ]
    marks += [Mark(each[0].words, "", None) for each in document.clusters if len(each) == 1]
    items = []
    for cluster in entities:
        names = Counter(" ".join(span.text.split()) for span in cluster).most_common()
        items.append(f"<li>{html.escape(', '.join(name + f' ({n})' * (n > 1) for name, n in names))}</li>")
    summary = f"<summary>Entities with several mentions: {len(entities)}</summary>"
    text = "".join(f'<p dir="auto">{line}</p>' for line in marked(document.sentences, marks, document.text))
    return [(document.name or "", f"<details>{summary}<ol>{''.join(items)}</ol></details>{text}")]


CLUSTERS = View(_sections, lambda document: bool(document.clusters))

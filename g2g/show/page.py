"""The page around each sentence's or document's annotation."""

import html
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from g2g.formats.document import Document, Sentence

Section = tuple[str, str]  # a heading as plain text, and a body as HTML

_PAGE_STYLE = ":root { color-scheme: light dark } body { margin: 2rem }"
_STYLE = """
--change: light-dark(#c2410c, #fdba74);
font: 15px/1.5 system-ui, sans-serif; color: CanvasText; background: Canvas;
section { border-top: 1px solid #8884; padding: .5rem 0 1rem; content-visibility: auto;
  contain-intrinsic-size: auto 200px }
h2 { font-size: 1rem; font-weight: normal; margin: .3rem 0 } h2 span { color: GrayText; margin-right: .6em }
h3 { font-size: .9rem; margin: .8rem 0 0 } ul { margin: .2rem 0 }
summary { cursor: pointer; color: var(--change) }
figure { margin: 0; overflow-x: auto }
svg text { font: 15px monospace; text-anchor: middle; fill: CanvasText; white-space: pre }
svg text[class] { font-size: 11px; stroke: Canvas; stroke-width: 5;
  stroke-linejoin: round; paint-order: stroke }
svg path { fill: none; stroke: GrayText } svg path.input { stroke-dasharray: 3 3 }
svg path.changed { stroke: var(--change); stroke-width: 2 } svg text.changed { fill: var(--change) }
p { max-width: 60rem; line-height: 2; margin: .2rem 0 } p > small { display: inline-block; min-width: 7em }
mark { color: inherit; background: none; border: 1px solid #8888; border-radius: 4px; padding: 1px 3px }
mark[style] { background: light-dark(hsl(var(--hue) 85% 86%), hsl(var(--hue) 45% 26%)) }
sub { font-size: .65em; line-height: 0; margin-left: .25em; user-select: none }
"""


@dataclass(frozen=True)
class View:
    """How one kind of annotation is drawn."""

    sections: Callable[[Document], Iterable[Section]]
    has_annotation: Callable[[Document], bool]  # whether a notebook draws a document this way
    style: str = ""  # CSS rules; they apply only within the drawing
    script: str = ""  # JavaScript, run at the end of a page. A notebook draws without it.


def by_sentence(draw: Callable[[Sentence], str], has_annotation: Callable[[Sentence], object]) -> View:
    """A view with a section for each sentence."""

    def sections(document: Document) -> Iterator[Section]:
        sentences = (sentence for sentence in document.sentences if sentence.words or sentence.nodes)
        return ((" ".join(sentence.forms), draw(sentence)) for sentence in sentences)

    return View(sections, lambda document: any(map(has_annotation, document.sentences)))


def write(documents: Iterable[Document], title: str, view: View) -> Iterator[str]:
    yield '<!doctype html>\n<meta charset="utf-8">\n<meta name="viewport" content="width=device-width">\n'
    yield f"<title>{html.escape(title)}</title>\n<style>{_PAGE_STYLE}</style>\n"
    yield from _drawing(documents, view, f"<h1>{html.escape(title)}</h1>")
    if view.script:
        yield f"<script>{view.script}</script>\n"


def fragment(document: Document, views: Sequence[View]) -> str:
    """For a notebook: the document in each view that it has annotation for, or else its words alone."""
    fitting = [view for view in dict.fromkeys(views) if view.has_annotation(document)]
    views = fitting or [by_sentence(lambda _: "", bool)]
    return "".join(part for view in views for part in _drawing([document], view))


def _drawing(documents: Iterable[Document], view: View, opening: str = "") -> Iterator[str]:
    yield f'<style>.g2g {{{_STYLE}{view.style}}}</style>\n<div class="g2g">{opening}\n'
    sections = (section for document in documents for section in view.sections(document))
    for number, (heading, body) in enumerate(sections, 1):
        yield f"<section><h2><span>{number}</span><bdi>{html.escape(heading)}</bdi></h2>{body}</section>\n"
    yield "</div>\n"

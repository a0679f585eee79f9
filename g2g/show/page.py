"""The page around each sentence's or document's annotation."""

import html
from collections.abc import Iterable, Iterator

from g2g.formats.document import Document, sentences_of
from g2g.show import spans, trees

_STYLE = """
:root { color-scheme: light dark; --change: light-dark(#c2410c, #fdba74) }
body { font: 15px/1.5 system-ui, sans-serif; margin: 2rem }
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
_SENTENCE_VIEWS = {"srl": spans.frames, "collocation": spans.collocations, "graph": trees.graph}


def write(documents: Iterable[Document], title: str, task: str = "parser") -> Iterator[str]:
    yield '<!doctype html>\n<meta charset="utf-8">\n<meta name="viewport" content="width=device-width">\n'
    yield f"<title>{html.escape(title)}</title>\n<style>{_STYLE}</style>\n<h1>{html.escape(title)}</h1>\n"
    if task == "coref":
        sections = ((document.name or "", spans.clusters(document)) for document in documents)
    else:
        view = _SENTENCE_VIEWS.get(task, trees.tree)
        sentences = (each for each in sentences_of(documents) if each.words or each.nodes)
        sections = ((" ".join(word.form for word in each.words), view(each)) for each in sentences)
    for number, (heading, body) in enumerate(sections, 1):
        yield f"<section><h2><span>{number}</span><bdi>{html.escape(heading)}</bdi></h2>{body}</section>\n"

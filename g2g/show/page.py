"""The page: each sentence's tree, and what each pass of refinement changed."""

import html
import itertools
from collections.abc import Iterable, Iterator

from g2g.formats.document import Document, Sentence, Tree, sentences_of
from g2g.formats.trees import arcs_of
from g2g.show import arcs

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
svg path { fill: none; stroke: GrayText }
svg path.changed { stroke: var(--change); stroke-width: 2 } svg text.changed { fill: var(--change) }
"""


def write(documents: Iterable[Document], title: str) -> Iterator[str]:
    yield '<!doctype html>\n<meta charset="utf-8">\n<meta name="viewport" content="width=device-width">\n'
    yield f"<title>{html.escape(title)}</title>\n<style>{_STYLE}</style>\n<h1>{html.escape(title)}</h1>\n"
    for number, sentence in enumerate(sentences_of(documents), 1):
        yield _section(number, sentence)


def _section(number: int, sentence: Sentence) -> str:
    forms = [word.form for word in sentence.words]
    tree = arcs_of(sentence) if any(word.head is not None for word in sentence.words) else None
    heading = f"<h2><span>{number}</span><bdi>{html.escape(' '.join(forms))}</bdi></h2>"
    figure = f"<figure>{arcs.draw(forms, tree)}</figure>"
    return f"<section>{heading}{figure}{_steps(forms, sentence.history)}</section>\n"


def _steps(forms: list[str], history: list[Tree]) -> str:
    def arc(tree: Tree, word: int) -> str:
        head = tree.heads[word]
        return f"{tree.deprels[word]} of {forms[head - 1]} ({head})" if head else tree.deprels[word]

    if len(set(history)) < 2:
        return ""
    parts, total = [f"<h3>First tree</h3><figure>{arcs.draw(forms, history[0])}</figure>"], 0
    for number, (before, tree) in enumerate(itertools.pairwise(history), 1):
        changed = tree.changed_from(before)
        total += len(changed)
        parts.append(f"<h3>Refinement {number}{'' if changed else ': no change'}</h3>")
        if changed:
            lines = (
                f"{forms[word]} ({word + 1}): {arc(before, word)} → {arc(tree, word)}" for word in changed
            )
            items = "".join(f"<li>{html.escape(line)}</li>" for line in lines)
            parts.append(f"<figure>{arcs.draw(forms, tree, changed)}</figure><ul>{items}</ul>")
    summary = f"<summary>{total} change{'s' * (total > 1)} in refinement</summary>"
    return f"<details>{summary}{''.join(parts)}</details>"

"""A document's entities, listed by name and frequency and highlighted in its text. A click follows one."""

import html
import itertools
from collections import Counter

from g2g.formats.document import Document, Span
from g2g.show.page import Section, View
from g2g.show.spans import Mark, hue, marked

_SHOWN_WORDINGS = 5
_STYLE = """
section:has(.cast) { content-visibility: visible }
.book { display: grid; grid-template-columns: minmax(12rem, 20rem) minmax(0, 50rem); gap: 2rem }
.cast { position: sticky; top: 1rem; align-self: start; max-height: 94vh;
  display: flex; flex-direction: column }
.cast ol { overflow-y: auto; list-style: none; margin: 0; padding: 0 }
.cast li { content-visibility: auto; contain-intrinsic-size: auto 3.5rem }
.cast li button { font: inherit; color: inherit; background: none; cursor: pointer; text-align: start;
  width: 100%; border: 0; border-inline-start: 6px solid hsl(var(--hue) 65% 60%); margin: 2px 0 }
.cast li button[aria-pressed=true] { outline: 2px solid; outline-offset: -2px }
.cast li small { display: block; color: GrayText } .cast li span { float: inline-end }
.cast li bdi { font-weight: bold }
.steps { min-height: 2rem } .steps:not(.on) button { display: none }
.text p { content-visibility: auto; contain-intrinsic-size: auto 6rem; margin: .5rem 0; padding: 2px }
.text mark[data-entity] { cursor: pointer }
.following mark:not(.followed) { background: none; border: 0; padding: 0 }
.following mark:not(.followed) > sub { display: none }
mark.followed { border-color: CanvasText } mark.current { outline: 2px solid var(--change) }
@media (max-width: 45rem) { .book { display: block } .cast { position: static; max-height: 40vh } }
"""
_SCRIPT = """
for (const book of document.querySelectorAll(".book")) {
  const steps = book.querySelector(".steps"), status = steps.querySelector("output");
  let entity = null, marks = [], at = 0;
  status.textContent = "Click a name or a mention to follow it.";
  const go = (place, scrolls) => {
    marks[at]?.classList.remove("current");
    at = (place + marks.length) % marks.length;
    marks[at].classList.add("current");
    status.textContent = `${at + 1} of ${marks.length}`;
    if (scrolls) marks[at].scrollIntoView({ block: "center" });
  };
  const follow = (chosen, clicked) => {
    for (const mark of marks) mark.classList.remove("followed", "current");
    entity = chosen === entity ? null : chosen;
    marks = [...book.querySelectorAll(`mark[data-entity="${entity}"]`)];
    for (const mark of marks) mark.classList.add("followed");
    for (const name of book.querySelectorAll("li button")) name.ariaPressed = name.dataset.entity === entity;
    book.classList.toggle("following", steps.classList.toggle("on", entity !== null));
    status.textContent = "";
    if (entity !== null) go(Math.max(marks.indexOf(clicked), 0), !marks.includes(clicked));
  };
  book.addEventListener("click", (event) => {
    const target = event.target.closest("[data-entity], [data-step]");
    if (target?.dataset.step) go(at + Number(target.dataset.step), true);
    else if (target) follow(target.dataset.entity, target);
  });
  book.addEventListener("mouseover", ({ target }) => {
    if (target.matches("mark[data-entity]"))
      target.title = book.querySelector(`li [data-entity="${target.dataset.entity}"] bdi`).textContent;
  });
}
"""
_STEPS = '<button data-step="-1">Previous</button> <button data-step="1">Next</button> <output></output>'


def _sections(document: Document) -> list[Section]:
    """Entities are numbered commonest first. A singleton has no number and no colour."""
    named = sorted(zip(document.names, document.clusters, strict=True), key=lambda each: -len(each[1]))
    entities = [(name, cluster) for name, cluster in named if len(cluster) > 1]
    marks = [Mark(cluster[0].words, "", None) for _, cluster in named if len(cluster) == 1]
    items = []
    for number, (name, cluster) in enumerate(entities, 1):
        marks += [Mark(span.words, str(number), number, entity=number) for span in cluster]
        items.append(_listed(number, name, cluster))
    cast = f'<nav class="cast"><div class="steps">{_STEPS}</div><ol>{"".join(items)}</ol></nav>'
    text = "".join(f'<p dir="auto">{paragraph}</p>' for paragraph in _paragraphs(document, marks))
    return [(document.name or "", f'<div class="book">{cast}<div class="text">{text}</div></div>')]


def _listed(number: int, name: str, cluster: list[Span]) -> str:
    wordings = Counter(" ".join(span.text.split()) for span in cluster).most_common(_SHOWN_WORDINGS)
    usual = html.escape(", ".join(f"{text} ({count:,})" for text, count in wordings))
    label = f"<span>{len(cluster):,}</span>{number}. <bdi>{html.escape(name)}</bdi><small>{usual}</small>"
    return f'<li><button data-entity="{number}" style="--hue:{hue(number)}">{label}</button></li>'


def _paragraphs(document: Document, marks: list[Mark]) -> list[str]:
    """Where they are not known, each sentence is one."""
    starts = {*document.paragraphs} or range(len(document.sentences))
    paragraph = itertools.accumulate(number in starts for number in range(len(document.sentences)))
    of_lines = (own for own, sentence in zip(paragraph, document.sentences, strict=True) if sentence.words)
    lines = zip(of_lines, marked(document.sentences, marks, document.text), strict=True)
    return [
        " ".join(line for _, line in group) for _, group in itertools.groupby(lines, lambda each: each[0])
    ]


CLUSTERS = View(_sections, lambda document: bool(document.clusters), _STYLE, _SCRIPT)

"""A sentence's tree or graph, and what each pass of refinement changed."""

import html
import itertools
from collections.abc import Sequence

from g2g.formats.document import Edge, Sentence, Tree
from g2g.formats.trees import arcs_of
from g2g.show.arcs import Arc, draw
from g2g.show.page import by_sentence


def _tree(sentence: Sentence) -> str:
    has_tree = any(word.head is not None for word in sentence.words)
    figure = draw(sentence.forms, _arcs(arcs_of(sentence)) if has_tree else [])
    return figure + _steps(sentence.forms, [tree for tree in sentence.history if isinstance(tree, Tree)])


def _arcs(tree: Tree, changed: Sequence[int] = ()) -> list[Arc]:
    return [
        Arc(head - 1 if head else word, word, deprel, "changed" if word in changed else "arc")
        for word, (head, deprel) in enumerate(zip(tree.heads, tree.deprels, strict=True))
    ]


def _steps(forms: list[str], history: list[Tree]) -> str:
    def arc(tree: Tree, word: int) -> str:
        head = tree.heads[word]
        return f"{tree.deprels[word]} of {forms[head - 1]} ({head})" if head else tree.deprels[word]

    if not history:
        return ""
    steps = []
    for before, tree in itertools.pairwise(history):
        changed = tree.changed_from(before)
        lines = [f"{forms[word]} ({word + 1}): {arc(before, word)} → {arc(tree, word)}" for word in changed]
        steps.append((_arcs(tree, changed), lines))
    return _refinement(forms, "tree", _arcs(history[0]), steps)


def _graph(sentence: Sentence) -> str:
    """Input edges are dashed."""
    forms = [*sentence.forms, *(f"[{node}]" for node in sentence.nodes)]

    def arcs(edges: Sequence[Edge], kind: str = "arc") -> list[Arc]:
        return [Arc(source, target, str(label), kind) for source, target, label in edges]

    history, steps = [edges for edges in sentence.history if not isinstance(edges, Tree)], []
    for before, edges in itertools.pairwise(history):
        added, removed = [x for x in edges if x not in before], [x for x in before if x not in edges]
        lines = [
            f"{what} {label}: {forms[source]} ({source}) → {forms[target]} ({target})"
            for what, changes in (("added", added), ("removed", removed))
            for source, target, label in changes
        ]
        steps.append((arcs([x for x in edges if x in before]) + arcs(added, "changed"), lines))
    figure = draw(forms, arcs(sentence.input_edges, "input") + arcs(sentence.edges or ()), first_number=0)
    return figure + (_refinement(forms, "graph", arcs(history[0]), steps) if steps else "")


def _refinement(
    forms: list[str], what: str, first: list[Arc], steps: list[tuple[list[Arc], list[str]]]
) -> str:
    if not (total := sum(len(lines) for _, lines in steps)):
        return ""
    parts = [f"<h3>First {what}</h3>{draw(forms, first)}"]
    for number, (arcs, lines) in enumerate(steps, 1):
        parts.append(f"<h3>Refinement {number}{'' if lines else ': no change'}</h3>")
        if lines:
            parts.append(
                f"{draw(forms, arcs)}<ul>{''.join(f'<li>{html.escape(line)}</li>' for line in lines)}</ul>"
            )
    summary = f"<summary>{total} change{'s' * (total > 1)} in refinement</summary>"
    return f"<details>{summary}{''.join(parts)}</details>"


TREES = by_sentence(_tree, lambda sentence: any(word.deprel for word in sentence.words))
GRAPHS = by_sentence(_graph, lambda sentence: sentence.edges or sentence.input_edges)

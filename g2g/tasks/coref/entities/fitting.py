"""Fits the entity stage to books that the encoder has read."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from g2g.formats.coref.word_classes import WordClasses
from g2g.formats.document import Document
from g2g.tasks.coref.entities import aliases, candidates, network
from g2g.tasks.coref.entities.book import Book, commonest
from g2g.tasks.coref.entities.candidates import UNNAMED
from g2g.tasks.coref.entities.mentions import Kind
from g2g.tasks.coref.entities.network import IMPOSSIBLE, Beliefs, Graph
from g2g.tasks.coref.entities.resolver import Resolver

_VOCABULARY = 1500
_ALIAS_STEPS, _ALIAS_RATE, _ALIAS_DECAY = 300, 1e-2, 0.3
_BATCH, _RATE, _DECAY = 128, 5e-3, 0.05
_FEWEST_UPDATES = 16  # in an epoch
_EPOCHS_BETWEEN_PASSES = 2
_REVEALING_SHARE, _MOST_REVEALED = 0.4, 0.5


@dataclass(frozen=True)
class Example:
    book: Book
    label: np.ndarray  # each mention's gold cluster, or -1
    is_partial: bool

    @classmethod
    def of(cls, book: Book, gold: Document) -> "Example":
        clusters = {span.words: number for number, cluster in enumerate(gold.clusters) for span in cluster}
        found = map(range, book.reading.first.tolist(), (book.reading.last + 1).tolist())
        return cls(book, np.array([clusters.get(words, -1) for words in found]), gold.partial)

    def labels_of_names(self) -> list[int]:
        """Partial gold may know a narrator only from what they say, as in "No," I said."""
        book, label = self.book, self.label.copy()
        is_narrator = book.mentions.kind == Kind.NARRATOR
        if is_narrator.any() and (label[is_narrator] < 0).all() and len(book.text.quote_first):
            stretch = book.text.stretch[book.reading.first]
            speaker = commonest(
                np.where(book.mentions.kind == Kind.SPEAKER, stretch, -1), label, stretch.max() + 1
            )
            is_tag = is_narrator & (book.text.since_quote[book.reading.first] <= 2)
            label[is_tag] = speaker[stretch[is_tag] - 1]
        return book.labels_of_names(label)


def vocabulary_of(documents: Sequence[Document], classes: WordClasses) -> list[str]:
    """The commonest words that are no names. What they say of a mention beside them is learned."""
    spread = Counter[str]()
    for document in documents:
        counts = Counter(word.form for word in document.words)
        spread.update({classes.base(x): math.sqrt(n) for x, n in counts.items() if x == x.lower()})
    listed = sorted(classes.pronouns | classes.titles | classes.male_nouns | classes.female_nouns)
    return [*dict.fromkeys([*listed, *(word for word, _ in spread.most_common(_VOCABULARY))])]


def fit_aliases(scorer: aliases.AliasScorer, examples: Sequence[Example]) -> None:
    """Each labelled name chooses among the true entities of the commoner ones."""
    cases = [case for example in examples for case in _alias_cases(example)]
    if not cases:
        return
    options, traits, is_right, weight = zip(*cases, strict=True)
    sizes = np.array([len(each.entities) for each in options])
    starts = sizes.cumsum() - sizes
    arrays = (
        np.concatenate([each.pairs for each in options]),
        np.concatenate([each.option + start for each, start in zip(options, starts, strict=True)]),
        np.repeat(traits, sizes, 0),
        np.arange(sizes.max() + 1) <= sizes[:, None],
        np.array([np.argmax([not any(own), *own]) for own in is_right]),
        np.array(weight) / sum(weight),
    )
    *inputs, exists, target, weights = map(torch.from_numpy, arrays)
    optimizer = torch.optim.AdamW(scorer.parameters(), _ALIAS_RATE, weight_decay=_ALIAS_DECAY)
    for _ in range(_ALIAS_STEPS):
        scores = torch.full_like(exists[:, 1:], IMPOSSIBLE, dtype=torch.float32)
        scores = nn.functional.pad(scores.masked_scatter(exists[:, 1:], scorer(*inputs)), (1, 0))
        optimizer.zero_grad()
        (nn.functional.cross_entropy(scores, target, reduction="none") * weights).sum().backward()
        optimizer.step()


def _alias_cases(example: Example) -> Iterator[tuple[aliases.Options, np.ndarray, list[bool], float]]:
    names, labels = example.book.names, example.labels_of_names()
    entity: list[int] = []
    members: list[list[int]] = [[]]  # The first entity holds the unlabelled names, and is no option.
    numbers = {-1: 0}
    for name, label in enumerate(labels):
        if label >= 0 and (options := aliases.options_of(names, name, entity, members, {0})).entities:
            is_right = [each == numbers.get(label) for each in options.entities]
            yield options, names.traits[name], is_right, np.log1p(names.count[name])
        if label not in numbers:
            numbers[label] = len(members)
            members.append([])
        entity.append(numbers[label])
        members[entity[-1]].append(name)


class _Corpus(NamedTuple):
    """All books as one graph. [nodes] each."""

    graph: Graph
    named: Tensor  # a name's entity, or -1
    gold: Tensor  # a node's entity, or -1
    is_allowed: Tensor  # [nodes, candidates]. Partial gold says nothing against an entity that it lacks.


def _corpus_of(resolver: Resolver, example: Example) -> _Corpus:
    book, labels = example.book, np.array(example.labels_of_names(), dtype=np.int64)
    of_name = 1 + aliases.group(book.names, labels.tolist(), resolver.aliases.choose)
    of_label = np.full(example.label.max() + 2, UNNAMED)
    of_label[labels] = of_name
    of_label[-1] = -1
    named, gold = np.append(of_name, -1)[book.nodes.name], of_label[book.labels_of_nodes(example.label)]
    choices = candidates.propose(book, of_name, named)
    is_allowed = np.isin(choices.entity, [UNNAMED, *of_label]) | (not example.is_partial)
    return _Corpus(Graph.of(book.nodes, choices), *map(torch.from_numpy, (named, gold, is_allowed)))


def _joined(parts: Sequence[_Corpus]) -> _Corpus:
    """Entities keep their numbers, since no edge leaves a book."""
    graphs, start = [], 0
    for graph, *_ in parts:
        graphs.append(graph._replace(neighbour=(graph.neighbour + start).where(graph.neighbour >= 0, -1)))
        start += len(graph.neighbour)
    graph = Graph(*map(torch.cat, zip(*graphs, strict=True)))
    return _Corpus(graph, *map(torch.cat, zip(*(part[1:] for part in parts), strict=True)))


def fit_nodes(resolver: Resolver, examples: Sequence[Example], epochs: int, passes: int) -> Iterator[float]:
    """Yields each epoch's loss.

    A node learns from what its neighbours believed after some pass, as recent weights had it. Some of them
    show their gold entity instead, which teaches the model to trust what a user gives.
    """
    if not examples:
        return
    scorer = resolver.nodes
    with torch.no_grad():
        corpus = _joined([_corpus_of(resolver, example) for example in examples])
    graph, named, gold, _ = corpus
    learners = ((named < 0) & (gold >= 0) & (graph.entity == gold[:, None]).any(1)).nonzero()[:, 0]
    if not len(learners):
        return
    updates = max(_FEWEST_UPDATES, len(learners) // _BATCH)
    optimizer = torch.optim.AdamW(
        scorer.parameters(), _RATE, betas=(0.9, 0.98), weight_decay=_DECAY, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _RATE, epochs * updates, pct_start=0.1, anneal_strategy="linear", cycle_momentum=False
    )
    beliefs = Beliefs(*(each[None] for each in Beliefs.certain(named)))  # [passes, nodes, KEPT]
    for epoch in range(epochs):
        if passes > 1 and epoch % _EPOCHS_BETWEEN_PASSES == 1:
            beliefs = _beliefs_before_each_pass(scorer, corpus, passes)
        scorer.train()
        total = 0.0
        order = learners[torch.randperm(max(len(learners), updates)) % len(learners)]
        for own in order.tensor_split(updates):
            loss = _loss(scorer, corpus, own, beliefs, reveals=passes > 1)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(scorer.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            total = total + loss.detach()
        scorer.eval()
        yield float(total) / updates


@torch.no_grad()
def _beliefs_before_each_pass(scorer: network.EntityScorer, corpus: _Corpus, passes: int) -> Beliefs:
    certain = Beliefs.certain(corpus.named)
    history = network.refine(scorer, corpus.graph, corpus.named, passes - 1)
    own = (network.beliefs_of(corpus.graph.entity, scores) for scores in history)
    return Beliefs(
        *map(torch.stack, zip(certain, *(certain.where(corpus.named >= 0, x) for x in own), strict=True))
    )


def _loss(
    scorer: network.EntityScorer, corpus: _Corpus, own: Tensor, beliefs: Beliefs, reveals: bool
) -> Tensor:
    graph, named, gold, is_allowed = corpus
    ends = graph.neighbour[own]
    chance, share, phase = torch.rand(3, len(own), 1)
    rate = _MOST_REVEALED * share * (chance < _REVEALING_SHARE) * reveals
    # Two edges to one node must agree on whether it is revealed.
    draw = (phase + ends * (ends % 97) % 1009 / 1009) % 1
    is_revealed = (draw < rate) & (gold[ends] >= 0) & (named[ends] < 0)
    after = torch.randint(len(beliefs.entity), (len(own), 1))
    heard = Beliefs(beliefs.entity[after, ends], beliefs.probability[after, ends])
    heard = Beliefs.certain(gold[ends]).where(is_revealed, heard)
    scores = scorer(graph, own, scorer.edge_weights(graph, own), heard, is_revealed | (named[ends] >= 0))
    target = (graph.entity[own] == gold[own, None]).int().argmax(1)
    return nn.functional.cross_entropy(scores.masked_fill(~is_allowed[own], IMPOSSIBLE), target)

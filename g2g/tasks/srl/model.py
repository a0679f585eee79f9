"""The role labeller: one pass of an encoder that reads the tree, then predicates, senses and arguments."""

import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from g2g.errors import InputError
from g2g.formats.document import Document, Frame, Sentence, Span, Tree, argument_of, span_of
from g2g.formats.srl import conll2009
from g2g.formats.text import Text, as_document
from g2g.nn import subwords
from g2g.nn.ranges import rows
from g2g.nn.refinement import Pass
from g2g.nn.task_model import check_length
from g2g.tasks.srl import arguments, decoding
from g2g.tasks.srl.arguments import Predicates, Spans
from g2g.tasks.srl.senses import SenseScorer
from g2g.tasks.syntax import TreeConfig, TreeReader

MAX_WORDS = 5000  # Each predicate pools the words of up to 144 spans.
_ROLES_PER_SPAN = 3  # that decoding considers


class SrlConfig(TreeConfig):
    model_type = "g2g-srl"

    roles: list[str] | None = None
    has_spans: bool = True  # or an argument is its head word
    senses: dict[str, list[str]] | None = None  # by form
    find_predicates: bool = False  # even where a document marks them
    unique_core_roles: bool = False
    boundaries: int = 12  # first words, and last words, kept for each predicate
    scorer_size: int = 256
    scorer_dropout: float = 0.2


@dataclasses.dataclass(frozen=True)
class Item:
    sentence: Sentence
    text: str | None
    pieces: subwords.Pieces
    tree: Tree | None
    given: list[Frame] | None  # In training, these are the gold frames.
    start: None = None

    def __len__(self) -> int:
        return len(self.pieces)


class RoleLabeller(TreeReader):
    config_class = SrlConfig

    def __init__(self, config: SrlConfig, pretrained: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        self.roles = config.roles or []
        self.role_ids = {role: index for index, role in enumerate(self.roles)}
        self.encoder = self._tree_encoder(pretrained)
        width, size, dropout = self.encoder.width, config.scorer_size, config.scorer_dropout
        self.is_predicate = nn.Sequential(nn.Linear(width, size), nn.GELU(), nn.Linear(size, 1))
        self.senses = SenseScorer(width, size // 2, config.senses) if config.senses else None
        self.arguments = arguments.ArgumentScorer(
            width, size, dropout, len(self.roles), config.boundaries, config.has_spans
        )
        self.post_init()

    def predict(
        self, text: Text, *, predicates: Sequence[Iterable[int]] | None = None, **options: Any
    ) -> Document:
        """`predicates` has each sentence's predicate words, from 0. Without it, see `Sentence.frames`."""
        document = as_document(text)
        if predicates is not None:
            if len(predicates) != len(document.sentences) or not all(
                isinstance(x, Iterable) for x in predicates
            ):
                raise InputError(
                    f"predicates: expected a list of words for each of {len(document.sentences)} sentences"
                )
            for sentence, heads in zip(document.sentences, map(sorted, predicates), strict=True):
                if not set(heads) <= set(range(len(sentence.words))):
                    raise InputError(
                        f"predicates: expected words from 0 to {len(sentence.words) - 1}, got {heads}"
                    )
                sentence.frames = [_bare_frame(sentence, head) for head in dict.fromkeys(heads)]
        finds = self.config.find_predicates
        try:
            self.config.find_predicates = finds and predicates is None
            return super().predict(document, **options)
        finally:
            self.config.find_predicates = finds

    def output_format(self, of_input: str) -> str:
        return "conll" if self.config.has_spans else of_input

    def make_items(self, documents: Sequence[Document], gold: Sequence[Document] | None = None) -> list[Item]:
        """A sentence that was never annotated does not train."""
        pairs = [(each, document.text) for document in documents for each in document.sentences]
        for sentence, _ in pairs:
            check_length(sentence, MAX_WORDS)
            if not sentence.words:
                sentence.frames = []
        pairs = [
            (each, text) for each, text in pairs if each.words and (gold is None or each.frames is not None)
        ]
        sentences = [sentence for sentence, _ in pairs]
        pieces = self._split(sentences)
        finds = self.config.find_predicates and gold is None
        if gold is None and not finds and sentences and all(x._source and x.frames == [] for x in sentences):
            warnings.warn("this file's columns mark no predicate; see --find-predicates", stacklevel=1)
        return [
            Item(sentence, text, own, tree, None if finds else sentence.frames)
            for (sentence, text), own, tree in zip(
                pairs, pieces, self.input_trees(sentences, False), strict=True
            )
        ]

    def forward(
        self,
        items: Sequence[Item],
        graphs: Sequence[Any],
        counts: Sequence[bool] | None = None,
        decode: bool = True,
    ) -> Pass:
        """Each sentence's frames, or with `counts` the loss. No pass reads another's result."""
        row = subwords.pack([item.pieces for item in items], self.device)
        vectors = rows(
            self.encoder(row, self.optional_trees(row, [item.tree for item in items])), row.first
        ).float()
        is_predicate, starts = self.is_predicate(vectors)[:, 0].float(), row.first_word.tolist()
        frames = list(self._frames(items, starts, (is_predicate > 0).tolist()))
        predicates = Predicates(
            *self._columns(
                4, ((starts[at] + each.head, *_ends(each.predicate, starts[at]), at) for at, each in frames)
            )
        )
        words = [items[at].sentence.words[frame.head] for at, frame in frames]
        own_vectors = rows(vectors, predicates.head)
        if counts is None:
            spans, scores, _ = self.arguments(vectors, row.words_by_item(), predicates, None)
            senses = (
                self.senses.decode(own_vectors, words) if self.senses else [each.sense for _, each in frames]
            )
            return Pass(None, self._decode(items, starts, frames, senses, spans, scores))

        *ends, roles = self._columns(
            4,
            (
                (number, *_ends(each, starts[at]), self.role_ids[each.role])
                for number, (at, frame) in enumerate(frames)
                for each in frame.arguments
            ),
        )
        spans, scores, loss = self.arguments(vectors, row.words_by_item(), predicates, Spans(*ends))
        loss = loss + arguments.loss(spans, scores, Spans(*ends), roles, len(vectors))
        marked = torch.zeros_like(is_predicate).index_fill_(0, predicates.head, 1)
        loss = loss + nn.functional.binary_cross_entropy_with_logits(is_predicate, marked, reduction="sum")
        if self.senses:
            loss = loss + self.senses.loss(own_vectors, words, [frame.sense for _, frame in frames])
        return Pass(loss / len(vectors), None)

    def _frames(
        self, items: Sequence[Item], starts: list[int], found: list[bool]
    ) -> Iterator[tuple[int, Frame]]:
        for at, (item, start) in enumerate(zip(items, starts, strict=True)):
            heads = (head for head in range(len(item.sentence.words)) if found[start + head])
            for frame in (
                (_bare_frame(item.sentence, head) for head in heads) if item.given is None else item.given
            ):
                yield at, frame

    def _decode(
        self,
        items: Sequence[Item],
        starts: list[int],
        frames: list[tuple[int, Frame]],
        senses: Sequence[str | None],
        spans: Spans,
        scores: Tensor,
    ) -> list[list[Frame]]:
        scores, roles = scores.topk(min(_ROLES_PER_SPAN, len(self.roles)), 1)
        span, rank = (scores > 0).nonzero(as_tuple=True)
        options: list[list[decoding.Option]] = [[] for _ in frames]
        columns = (*(each[span] for each in spans), roles[span, rank], scores[span, rank])
        for number, first, last, role, score in zip(*(each.tolist() for each in columns), strict=True):
            start = starts[frames[number][0]]
            options[number].append(decoding.Option(first - start, last - start, self.roles[role], score))
        results: list[list[Frame]] = [[] for _ in items]
        for (at, frame), sense, own in zip(frames, senses, options, strict=True):
            words, text, verb = items[at].sentence.words, items[at].text, frame.predicate.words
            chosen = decoding.choose(own, self.config.unique_core_roles)
            found = tuple(
                argument_of(span_of(words, each.first, each.last + 1, text), each.role) for each in chosen
            )
            results[at].append(Frame(frame.head, span_of(words, verb.start, verb.stop, text), sense, found))
        return results

    def annotate(self, item: Item, history: list[list[Frame]]) -> None:
        item.sentence.frames = history[-1]
        if self.config.has_spans and (source := item.sentence._source) and source.layout == conll2009.LAYOUT:
            item.sentence._source = dataclasses.replace(source, layout="")  # Its lines cannot hold spans.


def _ends(span: Span, offset: int) -> tuple[int, int]:
    return offset + span.words[0], offset + span.words[-1]


def _bare_frame(sentence: Sentence, head: int) -> Frame:
    return Frame(head, span_of(sentence.words, head, head + 1))


Model = RoleLabeller

"""Turns the edge lists of a dataset's features into the graph of their batch."""

import contextlib
import itertools
import math
import warnings
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from g2g.errors import InputError
from g2g.ops import RelationGraph
from g2g_kernels import word_pieces
from g2g_kernels.graph import with_all_labels

Feature = Mapping[str, Any]
_OWN = ("relations", "word_ids")


class RelationCollator:
    """Wraps a `transformers` collator, and adds `relations`, a `RelationGraph`, to its batch.

    A feature's "relations" is a list of [from, to, label], in which `from` attends to `to`, or a graph of
    one item. It is over the feature's tokens, or over its words if it has "word_ids". Then an edge joins
    first pieces, and a word that truncation has cut off takes its edges with it. A pair keeps all its labels.
    """

    def __init__(self, collator: Callable[[list[Any]], Any]) -> None:
        if not callable(collator) or hasattr(collator, "pad"):
            expected = "a collator, such as DataCollatorWithPadding(tokenizer)"
            raise TypeError(f"collator: expected {expected}, got {type(collator).__name__}")
        self.collator = collator

    @property
    def tokenizer(self) -> Any:
        """The wrapped collator's, which Trainer saves beside the model."""
        return getattr(self.collator, "tokenizer", None)

    def __call__(self, features: Sequence[Feature]) -> Any:
        for name in ("input_ids", "relations"):
            if any(feature.get(name) is None for feature in features):
                raise InputError(
                    f'a feature has no "{name}". Trainer drops the columns that the model\'s forward does '
                    "not name, so call add_relations first; a text with no edges has an empty list"
                )
        if len({feature.get("word_ids") is None for feature in features}) > 1:
            raise InputError('some features have "word_ids" and some have none')
        batch = self.collator([{key: each[key] for key in each if key not in _OWN} for each in features])

        shape = np.shape(batch["input_ids"])
        texts = _choices(features) if len(shape) == 3 else features
        num_rows, width = math.prod(shape[:-1]), shape[-1]
        lengths = np.array([len(text["input_ids"]) for text in texts])
        if num_rows == len(texts):
            rows, starts = np.arange(num_rows), np.array(_starts(texts, batch, width))
        elif num_rows == 1 and width == lengths.sum():  # The collator packs its features in one row.
            rows, starts = np.zeros_like(lengths), lengths.cumsum() - lengths
            batch["segments"] = torch.from_numpy(np.arange(len(texts)).repeat(lengths)[None])
        else:
            raise InputError(
                f"the collator made {num_rows} rows of {len(texts)} texts, so edges have no place"
            )

        text, source, target, label = _token_edges(texts, lengths)
        edges = np.stack([rows[text], source + starts[text], target + starts[text], label])
        batch["relations"] = with_all_labels(torch.from_numpy(edges), (num_rows, width, width))
        return batch


def _choices(features: Sequence[Feature]) -> list[Feature]:
    """Of multiple choice, in which a feature has each column once for each choice."""
    texts: list[Feature] = []
    for feature in features:
        names = [name for name in ("input_ids", "attention_mask", *_OWN) if feature.get(name) is not None]
        if len({len(feature[name]) for name in names}) > 1:
            raise InputError(f"expected {', '.join(names)} for each of a feature's choices")
        texts += [
            {name: feature[name][index] for name in names} for index in range(len(feature["input_ids"]))
        ]
    return texts


def _starts(texts: Sequence[Feature], batch: Feature, width: int) -> list[int]:
    """Where each text begins in its row: at 0, unless the collator has padded it on the left."""
    name = "input_ids" if batch.get("attention_mask") is None else "attention_mask"  # Ids may be masked.
    starts = []
    for text, row in zip(texts, np.asarray(batch[name]).reshape(len(texts), width).tolist(), strict=True):
        length, own = len(text["input_ids"]), text.get(name)
        own = [1] * length if own is None else _as_list(own)
        if row[:length] != own and row[width - length :] != own:
            raise InputError(f"the collator has cut or changed a text's {name}, so its edges have no place")
        starts.append(0 if row[:length] == own else width - length)
    return starts


def _token_edges(texts: Sequence[Feature], lengths: np.ndarray) -> np.ndarray:
    """[4, E]: the text, the two ends among its own tokens, and the label."""
    word_ids = _word_ids(texts, lengths)
    counts = word_ids.numpy().max(1, initial=-1) + 1
    lists = [_edge_list(text, count) for text, count in zip(texts, counts.tolist(), strict=True)]
    owner = np.arange(len(texts)).repeat([len(each) for each in lists])
    edges = np.vstack([owner, _as_array([*itertools.chain.from_iterable(lists)]).T])

    is_past = edges[1:3].max(0) >= counts[owner]
    has_words = texts[0].get("word_ids") is not None
    if len(bad := np.flatnonzero((edges.min(0) < 0) | (is_past & (not has_words)))):
        text = f"a text of {counts[owner[bad[0]]]} {'words' if has_words else 'tokens and no word_ids'}"
        raise InputError(f"relations: the edge {edges[1:, bad[0]].tolist()} is out of range for {text}")
    if not edges[3].all():
        warnings.warn("edges of label 0, which means no relation, are left out; count from 1", stacklevel=3)
    if is_past.any():
        _warn_unless_truncated(texts, owner[is_past])
        edges = edges[:, ~is_past]
    return word_pieces.over_tokens(torch.from_numpy(edges), word_ids, int(counts.max()), "first").numpy()


def _word_ids(texts: Sequence[Feature], lengths: np.ndarray) -> torch.Tensor:
    """[texts, the most tokens]. Without word ids, each token is a word."""
    ids: list[Any] = []
    for text, length in zip(texts, lengths.tolist(), strict=True):
        own = range(length) if text.get("word_ids") is None else _as_list(text["word_ids"])
        if len(own) != length:
            raise InputError(f"word_ids: expected one for each of {length} tokens, got {len(own)}")
        ids += own
    is_token = np.arange(lengths.max()) < lengths[:, None]
    table = np.full(is_token.shape, -1)
    table[is_token] = word_pieces.as_tensor(ids).numpy()[0]
    if (lowest := table.min(initial=0)) < -1:
        raise InputError(f"word_ids: expected None or -1 for a token of no word, got {lowest}")
    return torch.from_numpy(table)


def _edge_list(text: Feature, count: int) -> list[Any]:
    """The text's tokens cover `count` words."""
    given = text["relations"]
    if not isinstance(given, RelationGraph):
        return _as_list(given)
    size = count if text.get("word_ids") is None else max(count, given.shape[1])
    if given.shape != (1, size, size):
        raise InputError(f"relations: expected a graph of shape {[1, size, size]}, got {list(given.shape)}")
    edges = torch.stack(given.edges()[1:], dim=1)
    return edges[edges[:, :2].amax(1) < count].tolist()  # Its size shows that the others were truncated.


def _as_list(column: Any) -> list[Any]:
    """A dataset's format may have made it an array or a tensor."""
    return column.tolist() if hasattr(column, "tolist") else column


def _as_array(edges: list[Any]) -> np.ndarray:
    """int64 [E, 3]. `array` is faster than NumPy on nested lists, and takes no float for an integer."""
    with contextlib.suppress(TypeError, OverflowError):
        if {*map(len, edges)} <= {3}:
            return np.array(array("q", [*itertools.chain.from_iterable(edges)])).reshape(-1, 3)
    if len(edges) > 1:  # Find the culprit.
        return np.concatenate([_as_array([edge]) for edge in edges])
    raise InputError(
        f"relations: expected a list of [from, to, label] in integers, got the edge {edges[0]!r:.80}"
    )


def _warn_unless_truncated(texts: Sequence[Feature], suspects: np.ndarray) -> None:
    """A list does not say how many words its text had. But truncation leaves a text as long as any other."""
    masks = [text.get("attention_mask") for text in texts]
    lengths = np.array(
        [len(t["input_ids"]) if m is None else int(sum(m)) for t, m in zip(texts, masks, strict=True)]
    )
    if (lengths[suspects] < lengths.max()).any():
        warnings.warn(
            "edges that reach past a text's last word are left out, yet the text is too short to have been "
            "truncated; words count from 0",
            stacklevel=4,
        )

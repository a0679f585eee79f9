"""Turns the edge lists of a dataset's features into the graph of their batch."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from g2g.errors import InputError
from g2g.ops import RelationGraph
from g2g_kernels import word_pieces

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
        num_rows, width = int(np.prod(shape[:-1])), shape[-1]
        lengths = torch.tensor([len(text["input_ids"]) for text in texts])
        if num_rows == len(texts):
            rows, starts = torch.arange(num_rows), torch.tensor(_starts(texts, batch, width))
        elif num_rows == 1 and width == lengths.sum():  # The collator packs its features in one row.
            rows, starts = torch.zeros_like(lengths), lengths.cumsum(0) - lengths
            batch["segments"] = torch.repeat_interleave(lengths)[None]
        else:
            raise InputError(
                f"the collator made {num_rows} rows of {len(texts)} texts, so edges have no place"
            )

        text, source, target, label = _token_edges(texts)
        ends, sizes = (source + starts[text], target + starts[text]), (num_rows, width, width)
        batch["relations"] = RelationGraph.from_edges(rows[text], *ends, label, sizes, multi_label=True)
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
        own = [1] * length if own is None else own if isinstance(own, list) else np.asarray(own).tolist()
        if row[:length] != own and row[width - length :] != own:
            raise InputError(f"the collator has cut or changed a text's {name}, so its edges have no place")
        starts.append(0 if row[:length] == own else width - length)
    return starts


def _token_edges(texts: Sequence[Feature]) -> torch.Tensor:
    """[4, E]: the text, the two ends among its own tokens, and the label."""
    word_ids = _word_ids(texts)
    counts = (word_ids.amax(1) + 1).numpy() if word_ids.numel() else np.zeros(len(texts), dtype=np.int64)
    lists = [_edge_list(text, count) for text, count in zip(texts, counts, strict=True)]
    owner = np.arange(len(texts)).repeat([len(each) for each in lists])
    edges = np.concatenate(lists)

    is_past = edges[:, :2].max(1) >= counts[owner]
    has_words = texts[0].get("word_ids") is not None
    if len(bad := np.flatnonzero((edges.min(1) < 0) | (is_past & (not has_words)))):
        text = f"a text of {counts[owner[bad[0]]]} {'words' if has_words else 'tokens and no word_ids'}"
        raise InputError(f"relations: the edge {edges[bad[0]].tolist()} is out of range for {text}")
    if not edges[:, 2].all():
        warnings.warn("edges of label 0, which means no relation, are left out; count from 1", stacklevel=3)
    if is_past.any():
        _warn_unless_truncated(texts, owner[is_past])
    kept = torch.from_numpy(np.vstack([owner, edges.T])[:, ~is_past])
    return word_pieces.over_tokens(kept, word_ids, int(counts.max()), "first")


def _word_ids(texts: Sequence[Feature]) -> torch.Tensor:
    """[texts, the most tokens]. Without word ids, each token is a word."""
    table = np.full((len(texts), max(len(text["input_ids"]) for text in texts)), np.nan)
    for row, text in zip(table, texts, strict=True):
        length, own = len(text["input_ids"]), text.get("word_ids")
        if own is not None and len(own) != length:
            raise InputError(f"word_ids: expected one for each of {length} tokens, got {len(own)}")
        row[:length] = np.arange(length) if own is None else own
    return word_pieces.as_tensor(table)


def _edge_list(text: Feature, count: int) -> np.ndarray:
    """int64 [E, 3]. The text's tokens cover `count` words."""
    given = text["relations"]
    if isinstance(given, RelationGraph):
        size = given.shape[1] if text.get("word_ids") is not None and given.shape[1] > count else int(count)
        if given.shape != (1, size, size):
            raise InputError(
                f"relations: expected a graph of shape {[1, size, size]}, got {list(given.shape)}"
            )
        edges = torch.stack(given.edges()[1:], dim=1).numpy()
        return edges[edges[:, :2].max(1) < count]  # Its size shows that the others were truncated.
    try:
        edges = np.asarray(given)
    except ValueError:  # They are of several lengths.
        edges = np.array(None)
    if edges.size and (edges.shape[1:] != (3,) or edges.dtype.kind not in "iu"):
        raise InputError(f"relations: expected a list of [from, to, label] in integers, got {given!r:.80}")
    return edges.astype(np.int64, copy=False).reshape(-1, 3)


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

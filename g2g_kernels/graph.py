"""A batch of labelled graphs: built and checked once, shared by all layers and heads."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from g2g_kernels import label_sets
from g2g_kernels.arguments import check_device, check_integers, check_labels
from g2g_kernels.layout import MAX_INDEX, Layout, check_label_range, from_labels, from_sorted_edges


class RelationGraph:
    """Labelled edges from query positions (rows) to key positions (columns). Label 0 means no relation.

    Memory grows with the edges, not with Nq * Nk. Make one with `from_dense`, `from_edges` or `from_heads`,
    outside any compiled function. A batch of one graph serves every item of a larger batch.
    """

    def __init__(self, _layout: Layout, _label_sets: label_sets.LabelSets | None = None) -> None:
        if not isinstance(_layout, Layout):
            raise TypeError("make a RelationGraph with from_dense, from_edges or from_heads")
        self._layout = _layout
        self._label_sets = _label_sets  # what the layout's highest labels stand for

    @classmethod
    def from_dense(cls, labels: Tensor) -> "RelationGraph":
        """From integer labels [B, Nq, Nk] or [Nq, Nk]. Later changes to `labels` do not reach the graph."""
        check_labels("labels", labels)
        return cls(from_labels(labels if labels.dim() == 3 else labels[None], copy=True))

    @classmethod
    def from_edges(
        cls,
        batch: Tensor,
        row: Tensor,
        col: Tensor,
        label: Tensor,
        shape: Sequence[int],
        *,
        multi_label: bool = False,
    ) -> "RelationGraph":
        """From four integer tensors [E], in any order. `row` is the query side; `shape` is (B, Nq, Nk).

        An edge that is listed twice counts once. Two labels on one pair are an error unless `multi_label`
        is set: the pair then uses the sum of its labels' rows, and for the gate 1 + sum(row - 1).
        """
        if len(shape) != 3 or not all(0 <= size <= MAX_INDEX for size in shape):
            raise ValueError(f"shape: expected three sizes (B, Nq, Nk), got {tuple(shape)}")
        graphs, num_queries, num_keys = map(int, shape)
        for name, tensor in {"batch": batch, "row": row, "col": col, "label": label}.items():
            check_integers(name, tensor, {1: "[E]"})
            check_device(name, tensor.device, "batch", batch.device)
            if len(tensor) != len(batch):
                raise ValueError(f"{name}: expected {len(batch)} entries, as batch has, got {len(tensor)}")
        batch, row, col, label = batch.long(), row.long(), col.long(), label.long()
        for name, index, size in (
            ("batch", batch, graphs),
            ("row", row, num_queries),
            ("col", col, num_keys),
        ):
            _check_range(name, index, 0, size)
        lowest, highest = map(int, label.aminmax()) if len(label) else (0, 0)
        check_label_range("label", lowest, highest)

        pair = (batch * num_queries + row) * num_keys + col
        pair, label = _sort_distinct(pair[label > 0], label[label > 0])
        sets = None
        if len(repeats := (pair.diff() == 0).nonzero()):
            if not multi_label:
                first = int(repeats[0])
                graph, cell = divmod(int(pair[first]), num_queries * num_keys)
                raise ValueError(
                    f"label: pair {divmod(cell, num_keys)} of graph {graph} has two labels, "
                    f"{int(label[first])} and {int(label[first + 1])}; pass multi_label=True to use both"
                )
            pair, label, sets = label_sets.assign_ids(pair, label, highest + 1)
        layout = from_sorted_edges(pair // num_keys, pair % num_keys, label, (graphs, num_queries, num_keys))
        return cls(layout, sets)

    @classmethod
    def from_heads(cls, heads: Tensor, deprels: Tensor, num_deprels: int) -> "RelationGraph":
        """From each word's head and relation, [B, N] each. A head of -1 means none; its deprel is ignored.

        Dependent -> head gets the label 1 + deprel and head -> dependent 1 + num_deprels + deprel, so tables
        need 1 + 2 * num_deprels rows. Two words that head each other both keep their dependent -> head label.
        """
        check_integers("heads", heads, {2: "[B, N]"})
        check_integers("deprels", deprels, {2: "[B, N]"})
        check_device("deprels", deprels.device, "heads", heads.device)
        if deprels.shape != heads.shape:
            raise ValueError(
                f"deprels: expected shape {list(heads.shape)}, as heads, got {list(deprels.shape)}"
            )
        if not 0 <= num_deprels < MAX_INDEX // 2 or num_deprels != int(num_deprels):
            expected = f"an integer from 0 to {MAX_INDEX // 2 - 1}"
            raise ValueError(f"num_deprels: expected {expected}, got {num_deprels}")
        heads = heads.long()
        graphs, words = heads.shape
        _check_range("heads", heads, -1, words)
        graph, dependent = (heads >= 0).nonzero(as_tuple=True)
        head, deprel = heads[graph, dependent], deprels.long()[graph, dependent]
        _check_range("deprels", deprel, 0, num_deprels)
        if len(loops := (head == dependent).nonzero()):
            first = int(loops[0])
            raise ValueError(
                f"heads: word {int(head[first])} of sentence {int(graph[first])} is its own head"
            )

        one_way = heads[graph, head] != dependent
        row = torch.cat([graph * words + dependent, (graph * words + head)[one_way]])
        col = torch.cat([head, dependent[one_way]])
        label = torch.cat([1 + deprel, 1 + num_deprels + deprel[one_way]])
        order = (row * words + col).argsort()
        return cls(from_sorted_edges(row[order], col[order], label[order], (graphs, words, words)))

    @property
    def shape(self) -> torch.Size:
        """(B, Nq, Nk)."""
        return torch.Size(self._layout.shape)

    @property
    def num_edges(self) -> int:
        """The number of pairs that carry a label other than 0."""
        return self._layout.num_edges

    def to(self, device: torch.device | str) -> "RelationGraph":
        sets = None if self._label_sets is None else self._label_sets.to(device)
        return RelationGraph(self._layout.to(device), sets)

    def to_dense(self) -> Tensor:
        """int64 labels [B, Nq, Nk]."""
        if self._label_sets is not None:
            raise ValueError("this graph has pairs with several labels, which a label matrix cannot hold")
        matrix = self._layout.as_matrix().matrix
        assert matrix is not None
        return matrix.long()

    def __repr__(self) -> str:
        return f"RelationGraph(shape={self._layout.shape}, num_edges={self.num_edges})"


def _check_range(name: str, values: Tensor, start: int, stop: int) -> None:
    if len(outside := values[(values < start) | (values >= stop)]):
        raise ValueError(f"{name}: expected values from {start} to {stop - 1}, got {int(outside[0])}")


def _sort_distinct(pair: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
    label, by_label = label.sort()
    pair, by_pair = pair[by_label].sort(stable=True)
    label = label[by_pair]
    is_new = torch.ones_like(pair, dtype=torch.bool)
    is_new[1:] = (pair.diff() != 0) | (label.diff() != 0)
    return pair[is_new], label[is_new]


def _flatten(graph: RelationGraph) -> tuple[list[Tensor], Any]:
    layout = graph._layout
    first_id, starts, members = graph._label_sets or (None, None, None)
    fields = (*layout.tensors, starts, members)
    present = tuple(field is not None for field in fields)
    tensors = [field for field in fields if field is not None]
    return tensors, (layout.shape, layout.num_edges, layout.max_label, first_id, present)


def _unflatten(tensors: Any, context: Any) -> RelationGraph:
    shape, num_edges, max_label, first_id, present = context
    remaining = iter(tensors)
    fields: list[Any] = [next(remaining) if is_present else None for is_present in present]
    sets = None if first_id is None else label_sets.LabelSets(first_id, *fields[-2:])
    return RelationGraph(Layout(shape, num_edges, max_label, *fields[:-2]), sets)


pytree.register_pytree_node(RelationGraph, _flatten, _unflatten, serialized_type_name="g2g.RelationGraph")

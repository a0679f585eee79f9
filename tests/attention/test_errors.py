"""Bad input raises an error that names the argument, what was expected and what came."""

import pytest
import torch

from g2g.diagnostics.problems import random_problem
from g2g.ops import RelationGraph, relation_attention

LABELS = torch.zeros(2, 6, 6, dtype=torch.long)
TWO_LABELS = RelationGraph.from_edges(
    *torch.tensor([[0, 1, 1, 2], [0, 1, 1, 7]]).T, (2, 6, 6), multi_label=True
)

MISTAKES = [
    ({"dropout_p": None}, TypeError, "dropout_p: expected a number, got None"),
    ({"scale": "a"}, TypeError, "scale: expected a number, got .a."),
    ({"relations": LABELS + 7}, ValueError, "relations: expected labels below 7, .* rel_key, got 7"),
    ({"relations": TWO_LABELS}, ValueError, "relations: expected labels below 7, .* rel_key, got 7"),
    ({"relations": LABELS - 1}, ValueError, "relations: expected labels from 0 .* got -1"),
    ({"relations": LABELS + 2**32}, ValueError, "relations: expected labels from 0 .* got 4294967296"),
    ({"relations": LABELS.float()}, TypeError, "relations: expected an integer .* float32 .* attn_mask="),
    ({"relations": LABELS.bool()}, TypeError, "relations: expected an integer .* bool .* attn_mask="),
    ({"relations": LABELS.tolist()}, TypeError, "relations: expected an integer tensor, got list"),
    ({"relations": LABELS[:, :5]}, ValueError, r"relations: expected shape \[2, 6, 6\] .* got \[2, 5, 6\]"),
    ({"relations": LABELS[None]}, ValueError, r"relations: expected shape .* got \[1, 2, 6, 6\]"),
    ({"relations": RelationGraph.from_dense(LABELS[:, :, :5])}, ValueError, r"relations: .* got \[2, 6, 5\]"),
    ({"relations": LABELS.to("meta")}, ValueError, "relations: expected it on cpu, as query is, got meta"),
    (
        {"query": torch.zeros(2, 6, 16)},
        ValueError,
        r"query: expected shape \[B, H, N, D\].* got \[2, 6, 16\]",
    ),
    ({"query": torch.zeros(2, 2, 6, 16).long()}, TypeError, "query: expected a floating-point .* int64"),
    ({"query": torch.zeros(2, 4, 6, 16)}, ValueError, "key: expected 4 heads.*enable_gqa=True.* got 2"),
    ({"query": torch.zeros(2, 3, 6, 16), "enable_gqa": True}, ValueError, "key: expected 3 heads.* got 2"),
    ({"query": torch.zeros(3, 2, 6, 16)}, ValueError, "key: expected batch size 3, as query has, got 2"),
    ({"key": torch.zeros(2, 2, 6, 8)}, ValueError, r"key: expected head size 16.* got shape \[2, 2, 6, 8\]"),
    (
        {"key": torch.zeros(2, 2, 6, 16).double()},
        TypeError,
        "key: expected torch.float32.* got torch.float64",
    ),
    ({"key": torch.zeros(2, 2, 6, 16, device="meta")}, ValueError, "key: expected it on cpu.* got meta"),
    (
        {"value": torch.zeros(2, 2, 5, 16)},
        ValueError,
        r"value: expected shape \[2, 2, 6, Dv\].* \[2, 2, 5, 16\]",
    ),
    (
        {"rel_key": torch.zeros(7, 8)},
        ValueError,
        r"rel_key: expected shape \[L, 16\] or \[2, L, 16\].* \[7, 8\]",
    ),
    ({"rel_gate": torch.zeros(3, 7, 16)}, ValueError, r"rel_gate: expected shape .* got \[3, 7, 16\]"),
    ({"rel_bias": torch.zeros(2, 7, 1)}, ValueError, r"rel_bias: expected shape \[L\] or \[2, L\]"),
    ({"rel_key": torch.zeros(0, 16)}, ValueError, "rel_key: .* with L > 0"),
    ({"rel_value": torch.zeros(9, 16)}, ValueError, "rel_value: expected 7 labels.* got 9"),
    (
        {"rel_query": torch.zeros(7, 16).half()},
        TypeError,
        "rel_query: expected torch.float32.* torch.float16",
    ),
    (
        {"attn_mask": torch.ones(2, 6).long()},
        TypeError,
        "attn_mask: expected a bool or floating-point .* int64",
    ),
    ({"attn_mask": torch.ones(2, 6).bool()}, ValueError, r"attn_mask: .* to \[2, 2, 6, 6\], got \[2, 6\]"),
    ({"dropout_p": 1.5}, ValueError, "dropout_p: expected a number from 0 to 1, got 1.5"),
    ({"window": -1}, ValueError, "window: expected 0 or more, got -1"),
    ({"window": 2.0}, TypeError, "window: expected an int, got 2.0"),
    ({"window": 2, "query": torch.zeros(2, 2, 4, 16)}, ValueError, "window: .* got 4 queries and 6 keys"),
    ({"segments": torch.zeros(2, 5).long()}, ValueError, r"segments: expected shape \[2, 6\], got \[2, 5\]"),
    ({"segments": torch.zeros(2, 6)}, TypeError, "segments: expected an integer tensor"),
    ({"segments": torch.tensor([[0, 0, 2, 1, 3, 3]])}, ValueError, r"segments: .* got 1 after 2 at \[0, 3\]"),
    ({"backend": "gpu"}, ValueError, "backend: expected auto, .* got 'gpu'"),
]


@pytest.mark.parametrize("change, error, message", MISTAKES, ids=[message[:40] for *_, message in MISTAKES])
def test_mistakes_are_named(change, error, message):
    with pytest.raises(error, match=message):
        relation_attention(**(random_problem(queries=6) | change))


def test_labels_changed_before_backward_are_noticed():
    problem = random_problem(density=1.0, tables=("key",))
    labels = problem["relations"] = problem["relations"].byte()
    problem["query"].requires_grad_()
    out = relation_attention(**problem)
    labels.fill_(200)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()

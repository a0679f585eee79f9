"""Dropout, and repeatable results."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from g2g.diagnostics import accuracy
from g2g_kernels import dropout
from tests.attention.targets import assert_same, in_layout


def test_checkpointing_repeats_the_dropout_mask(target):
    problem = target.problem(dropout_p=0.3)
    recomputed = accuracy.run(
        lambda **inputs: checkpoint(target.attend, use_reentrant=False, **inputs), problem
    )
    assert_same(recomputed, target.run(problem))


def test_values_and_value_relations_share_one_mask(target, layout):
    problem = in_layout(target.problem(dropout_p=0.3, tables=("key", "value")), layout)
    value, table = problem["value"], problem["rel_value"]
    from_table = target.run(problem | {"value": value * 0, "rel_value": torch.ones_like(table)})["out"]
    from_values = target.run(problem | {"value": torch.ones_like(value), "rel_value": table * 0})["out"]
    torch.testing.assert_close(from_table, from_values)
    assert from_values.std() > 0.05


def test_dropout_follows_the_seed(target):
    problem = target.problem(dropout_p=0.3)
    torch.manual_seed(3)
    first, second = target.attend(**problem), target.attend(**problem)
    torch.manual_seed(3)
    assert torch.equal(target.attend(**problem), first)
    assert not torch.equal(first, second)


def test_dropout_of_one_drops_everything(target):
    assert not any(result.any() for result in target.run(target.problem(dropout_p=1.0)).values())


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_the_mask_is_unbiased_and_uncorrelated(p):
    index = torch.arange(512)
    kept = dropout.keep(torch.tensor([0, 0]), index[:8, None, None], index[:, None], index, p)
    z = (kept.double() - (1 - p)) / (p * (1 - p)) ** 0.5  # mean 0 and variance 1, if all is well
    squares = z * z.roll(1, 1) * z.roll(1, 2) * z.roll((1, 1), (1, 2))  # An XOR of two keys would show here.
    for sample in (z, z * z.roll(1, 0), z * z.roll(1, 1), z * z.roll(1, 2), (z * z.mT)[1:].tril(-1), squares):
        assert abs(sample.mean()) < 5 / sample.numel() ** 0.5
    between_rows = (z[0] @ z[0].T).tril(-1) / 512**0.5
    assert between_rows.abs().max() < 7


def test_gradients_repeat_under_the_worst_contention(target, layout):
    problem = target.problem(queries=24, density=1.0, labels=2, tables=("key", "query", "value", "bias"))
    problem = in_layout(problem, layout)
    torch.use_deterministic_algorithms(True)
    try:
        first = target.run(problem)
        for _ in range(19):
            assert_same(target.run(problem), first, exact=True)
    finally:
        torch.use_deterministic_algorithms(False)

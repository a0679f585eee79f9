"""What only the torch back end does: float64, mask gradients, chunks."""

import pytest
import torch

from g2g.diagnostics import accuracy
from g2g.diagnostics.problems import random_problem
from g2g.ops import relation_attention
from g2g_kernels import chunked
from tests.attention.targets import assert_agrees


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunked, "CHUNK_ELEMENTS", 3000)


@pytest.mark.parametrize("options", [{}, {"window": 3, "is_causal": True}, {"dropout_p": 0.2}], ids=str)
@pytest.mark.parametrize("density", [0.05, 1.0])
def test_float64(options, density):
    problem = random_problem(heads=4, kv_heads=2, density=density, dtype=torch.float64, **options)
    assert_agrees(accuracy.compare(relation_attention, problem))


@pytest.mark.parametrize("shape", [(2, 2, 37, 37), (37, 37), (2, 1, 1, 37), (2, 37, 1)], ids=str)
def test_a_float_mask_gets_its_gradient(shape):
    mask = torch.randn(shape, generator=torch.Generator().manual_seed(0), requires_grad=True)
    agreements = accuracy.compare(relation_attention, random_problem(attn_mask=mask, window=5))
    assert "attn_mask" in agreements
    assert_agrees(agreements)


def test_an_expanded_mask_gets_a_gradient_of_its_own_shape():
    mask = torch.linspace(-1, 1, 37).expand(2, 2, 37, 37).requires_grad_()
    assert_agrees(accuracy.compare(relation_attention, random_problem(attn_mask=mask)))

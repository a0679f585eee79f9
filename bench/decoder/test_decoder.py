"""The tree decoder against its peers on one thread. Ours enforces a single root; they are spared that."""

import functools
import time

import numpy as np
import pytest
import torch

from bench import corpus
from bench.decoder import scores as decoder_scores
from bench.decoder.peers import OURS, PEERS
from g2g.ops.decoding import chu_liu_edmonds

DECODERS = OURS | PEERS
NODES = [100, 250, 500, 1000, 2000, 4000]

# A shared machine has slow spells of seconds. The report takes each decoder's best median of these passes.
three_passes = pytest.mark.parametrize("_pass", range(3))

# Past these sizes a peer's cubic time runs to minutes, or its memory to gigabytes.
LARGEST = {
    ("ufal", "parser-like"): 2000,
    ("ufal", "random"): 2000,
    ("ufal", "nested"): 1000,
    ("supar", "parser-like"): 1000,
    ("supar", "random"): 500,
    ("supar", "nested"): 500,
}


@pytest.fixture(autouse=True)
def one_thread():
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(usual)


def total(scores, heads):
    return scores[np.arange(1, len(scores)), np.asarray(heads)[1 : len(scores)]].sum(dtype=np.float64)


def assert_best(scores, heads, single_root):
    """Peers must match our unconstrained tree, and our one-root tree that tree under a root penalty."""
    penalised = scores.astype(np.float64)
    penalised[:, 0] -= 1e5 * single_root
    expected = chu_liu_edmonds(penalised, single_root=False)
    assert total(scores, heads) == pytest.approx(total(scores, expected), rel=1e-6, abs=1e-6)


def check_then_time(benchmark, decoder, matrices, seconds):
    run = DECODERS[decoder](matrices)
    start = time.perf_counter()
    results = run()
    elapsed = time.perf_counter() - start
    trees = [heads for result in results for heads in np.atleast_2d(np.asarray(result))]
    for scores, heads in zip(matrices, trees, strict=True):
        assert_best(scores, heads, single_root=decoder in OURS)
    benchmark.extra_info.update(decoder=decoder, matrices=len(matrices))
    benchmark.pedantic(run, rounds=max(1, int(seconds / elapsed)))


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("kind", ["peaked", "parser-like", "random"])
@three_passes
def test_sentences(benchmark, _pass, kind, decoder):
    benchmark.extra_info.update(suite="sentences", kind=kind, source=corpus.SOURCE)
    check_then_time(benchmark, decoder, decoder_scores.sentences(kind), seconds=0.5)


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("nodes", NODES)
@pytest.mark.parametrize("kind", decoder_scores.SCORERS)
def test_large_matrix(benchmark, kind, nodes, decoder):
    if nodes > LARGEST.get((decoder, kind), nodes):
        pytest.skip("too slow or too large for this decoder")
    benchmark.extra_info.update(suite="large", kind=kind, nodes=nodes)
    check_then_time(benchmark, decoder, [decoder_scores.large_matrix(kind, nodes)], seconds=0.3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("nodes", NODES[1:])
def test_plain_read(benchmark, nodes, dtype):
    """One pass over the scores, which no decoder can avoid: what the caches alone do to growth."""
    scores = decoder_scores.large_matrix("peaked", nodes).astype(dtype)
    benchmark.extra_info.update(suite="read", kind="no decoding", nodes=nodes)
    benchmark.extra_info.update(decoder=f"numpy.max {dtype}", matrices=1)
    benchmark.pedantic(scores.max, rounds=50)


@functools.lru_cache(maxsize=1)
def equal_volume(kind, nodes):
    return [decoder_scores.large_matrix(kind, nodes, seed) for seed in range((4000 // nodes) ** 2)]


@pytest.mark.parametrize("decoder", OURS)
@pytest.mark.parametrize("nodes", NODES[1:])
@pytest.mark.parametrize("kind", decoder_scores.SCORERS)
@three_passes
def test_growth(benchmark, _pass, kind, nodes, decoder):
    """As many scores at every size, so that no size has the advantage of fitting in cache."""
    benchmark.extra_info.update(suite="growth", kind=kind, nodes=nodes)
    check_then_time(benchmark, decoder, equal_volume(kind, nodes), seconds=0.25)

"""Time and peak memory of relative positions, edges_only and a learned mask."""

import pytest

from bench import corpus
from bench.features.cases import BENCHMARKS
from g2g.diagnostics.contenders import CONTENDERS
from g2g.diagnostics.workloads import Case


@pytest.mark.cases(BENCHMARKS)
def test_features(
    measure, workload, n, batch, heads, head_size, dtype, device, window, threads, mode, contender
):
    case = Case(workload, n, batch, heads, head_size, dtype, device, window)
    if reason := CONTENDERS[contender].why_not(case):
        pytest.skip(f"{contender} {reason}")
    measure(CONTENDERS[contender].checked_step(mode, case.inputs(corpus.trees())))

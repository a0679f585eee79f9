"""Time and peak memory of relation attention on the CPU, beside the alternatives."""

import dataclasses
import functools
import time

import pytest
import torch

from bench import corpus
from bench.attention import cases as attention_cases
from bench.attention.cases import CONTENDERS, FLEX, MEMORY_LENGTH, MODES, OURS, SDPA, THREADS
from g2g.diagnostics import accuracy, memory
from g2g_kernels import cpu
from g2g_kernels.reference import reference_attention

PEAK = "FMA peak"


def passes(case):
    """A shared machine has slow spells of seconds, so the report takes the best median of several passes."""
    if case.contender not in (OURS, SDPA) or (case.workload, case.n) == ("tree", MEMORY_LENGTH):
        return 1
    return 2 if case.workload == "window" else 5


def schedule():
    """The FMA peak is sampled beside each of our tree cases."""
    for number in range(5):
        for case in attention_cases.cases():
            if number >= passes(case):
                continue
            yield pytest.param(case, id=f"{case}-{number}")
            if (case.workload, case.contender) == ("tree", OURS):
                yield pytest.param(PEAK, id=f"peak-{case}-{number}")


@pytest.fixture(autouse=True)
def fixed_threads():
    usual = torch.get_num_threads()
    torch.set_num_threads(THREADS)
    yield
    torch.set_num_threads(usual)


@functools.cache
def check(case):
    """At a length that the formula can afford. Each contender is held to the terms that it claims."""
    given = attention_cases.arguments(case, min(case.n, 300))
    if case.contender == SDPA:
        given = {name: x for name, x in given.items() if not name.startswith("rel")}
    if case.contender == FLEX:
        del given["rel_value"]
        torch.testing.assert_close(CONTENDERS[FLEX](**given), reference_attention(**given))
    else:
        assert all(each.holds for each in accuracy.compare(CONTENDERS[case.contender], given).values())


def time_for(benchmark, step, seconds):
    """The warm-up call gives the peak memory, and the number of rounds that fit."""
    elapsed = []

    def warm_up():
        start = time.perf_counter()
        result = step()
        elapsed.append(time.perf_counter() - start)
        return result

    benchmark.extra_info["bytes"] = memory.peak_bytes(warm_up)
    benchmark.pedantic(step, rounds=max(1, round(seconds / elapsed[0])))


@pytest.mark.parametrize("case", list(schedule()))
def test_attention(benchmark, case):
    if case == PEAK:
        saturate = functools.partial(cpu.kernel().saturate_fma, 5_000_000, THREADS)
        benchmark.extra_info.update(workload="peak", operations=saturate(), isa=cpu.instruction_set())
        return time_for(benchmark, saturate, 0.2)
    check(dataclasses.replace(case, n=min(case.n, 300), mode=""))
    step = MODES[case.mode](CONTENDERS[case.contender], attention_cases.arguments(case, case.n))
    if case.contender == FLEX:
        step()  # compiles
    benchmark.extra_info.update(dataclasses.asdict(case), source=corpus.SOURCE)
    time_for(benchmark, step, 0.4)

"""Forward and backward through a model of one layer, with its position tables and mask."""

import copy

import pytest
import torch

import g2g
from bench import corpus
from bench.layer import models
from bench.layer.cases import MEMORY, SPEED
from g2g.diagnostics import memory, timing, workloads

CHECKED_TOKENS = 576  # past the last bucket of every family
QUICK_TOKENS = 1024  # On a CPU a step over more takes seconds.


def training_step(family, n, batch, heads, head_size, dtype, device, contender):
    """Half precision is by autocast."""
    if contender == "stock":
        needed = models.stock_bytes(family, batch, heads, n)
        if needed > memory.free_bytes(device):
            pytest.skip(f"the stock layer would need about {needed / 2**30:.0f} GiB")
    torch.manual_seed(0)
    model = models.one_layer(family, heads, head_size, n).to(device)
    states, upstream = torch.randn(2, batch, n, heads * head_size, device=device)
    inputs = {"inputs_embeds": states.requires_grad_(), "attention_mask": states.new_ones(batch, n).long()}
    if contender != "stock":
        stock, start = copy.deepcopy(model), {name: x[:1, :CHECKED_TOKENS] for name, x in inputs.items()}
        g2g.add_relations(model, workloads.NUM_LABELS if contender == "graph" else 0)
        with torch.no_grad():
            torch.testing.assert_close(model(**start)[0], stock(**start)[0], atol=1e-3, rtol=0)
    if contender == "graph":
        inputs["relations"] = workloads.forest(corpus.trees(), [n] * batch, n).to(device)
    half = None if dtype == "float32" else getattr(torch, dtype)

    def step():
        with torch.autocast(device.type, half, enabled=half is not None):
            output = model(**inputs)[0]
        output.backward(upstream.to(output.dtype))
        model.zero_grad()
        states.grad = None
        timing.wait_for(device)

    return step


def in_few_rounds(benchmark, step, device, rounds):
    """The same steps give the time and the memory."""
    peak = memory.peak_bytes(lambda: benchmark.pedantic(step, rounds=rounds), device)
    benchmark.extra_info["peak_bytes"] = peak


@pytest.mark.cases(SPEED)
def test_speed(benchmark, measure, family, n, batch, heads, head_size, dtype, device, threads, contender):
    device = torch.device(device)
    step = training_step(family, n, batch, heads, head_size, dtype, device, contender)
    if device.type == "cpu" and n > QUICK_TOKENS:
        in_few_rounds(benchmark, step, device, rounds=3)
    else:
        measure(step)


@pytest.mark.cases(MEMORY)
def test_memory(benchmark, family, n, batch, heads, head_size, dtype, device, threads, contender):
    device = torch.device(device)
    step = training_step(family, n, batch, heads, head_size, dtype, device, contender)
    if device.type != "cpu":
        step()  # It compiles.
    in_few_rounds(benchmark, step, device, rounds=1)

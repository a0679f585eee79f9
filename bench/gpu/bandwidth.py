"""The edge kernels alone, CUDA's and Triton's, as a share of the bandwidth that a plain copy reaches.

A step's bytes are the fewest that it could move: each vector that an edge touches, once. Indices and tables,
which all heads share, are left out.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from bench import workloads
from bench.gpu.cases import DTYPE, Scale
from bench.gpu.speed import timing
from g2g.diagnostics import steps
from g2g.ops import RelationGraph
from g2g_kernels.call import Call, Gradients, Tables
from g2g_kernels.edge_half import EdgeHalf


def measure(halves: dict[str, EdgeHalf], scale: Scale, device: torch.device) -> Iterator[dict[str, Any]]:
    source = torch.randn(2**27 if device.type == "cuda" else 2**10, device=device)
    target = torch.empty_like(source)
    ceiling = 2 * source.nbytes / _seconds(lambda: target.copy_(source), device)
    yield {"step": "copy", "GB/s": round(ceiling / 1e9)}

    n = scale.tree_lengths[0]
    graphs = {
        "tree": workloads.tree_graph(scale.tokens // n, n),
        "far edges": workloads.far_edges(1, scale.document, 4 * scale.document),
    }
    for workload, graph in graphs.items():
        call = _call(graph, scale.heads, device)
        least = least_bytes(call)
        for name, half in halves.items():
            for step, run in _steps(half, call).items():
                seconds = _seconds(run, device)
                figures = {"us": round(seconds * 1e6, 1), "share": round(least[step] / seconds / ceiling, 3)}
                yield {"workload": workload, "kernels": name, "step": step, **figures}


def least_bytes(call: Call) -> dict[str, int]:
    graph, (_, heads, _, size) = call.graph, call.query.shape
    assert graph is not None and graph.row_start is not None and graph.col_start is not None
    rows, columns = (int(starts.diff().count_nonzero()) for starts in (graph.row_start, graph.col_start))
    vector, pair = size * call.query.itemsize, 8  # a row's stats, or an edge's weight and its gradient
    per_head = {
        # query, out twice and stats twice; key and value
        "merge": rows * (3 * vector + 2 * pair) + columns * 2 * vector,
        # query, grad_out, stats and row_mean; key and value
        "weigh": rows * (2 * vector + pair + 4) + columns * 2 * vector + graph.num_edges * pair,
        # query, grad_out, a gradient twice and row_mean; key, and two gradients twice
        "add_gradients": rows * (4 * vector + 4) + columns * 5 * vector + graph.num_edges * pair,
    }
    return {step: heads * count for step, count in per_head.items()}


def _call(graph: RelationGraph, heads: int, device: torch.device) -> Call:
    batch, n, _ = graph.shape
    inputs = steps.model_inputs(batch, n, heads, workloads.HEAD_SIZE, workloads.NUM_LABELS, DTYPE)
    query, key, value, *tables = (x.to(device) for x in inputs.values())
    return Call(
        query=query,
        key=key,
        value=value,
        tables=Tables._make([*(table[None] for table in tables), None, None]),
        graph=graph.to(device)._layout.as_edge_list().indexed(),
        mask=None,
        segments=None,
        window=None,
        is_causal=False,
        scale=workloads.HEAD_SIZE**-0.5,
        dropout_p=0.0,
        seed=None,
    )


def _steps(half: EdgeHalf, call: Call) -> dict[str, Callable[[], object]]:
    """Random numbers stand for the results of the fused pass."""
    out, grad_out, grad_query, grad_key, grad_value = (torch.randn_like(call.query) for _ in range(5))
    stats = 1 + torch.rand((*out.shape[:3], 2), device=out.device)
    row_mean = stats.new_empty(out.shape[:3])
    tables = Tables(*(None if table is None else torch.zeros_like(table) for table in call.tables))
    grads = Gradients(grad_query, grad_key, grad_value, tables, None)
    half.merge(call, out, stats)
    weighed = half.weigh(call, stats, grad_out, row_mean)
    return {
        "merge": lambda: half.merge(call, out, stats),
        "weigh": lambda: half.weigh(call, stats, grad_out, row_mean),
        "add_gradients": lambda: half.add_gradients(call, weighed, grad_out, row_mean, grads),
    }


def _seconds(step: Callable[[], object], device: torch.device) -> float:
    """Replayed from a CUDA graph, since launching a step from Python may take longer than running it."""
    step()
    if device.type == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        step = graph.replay
    return timing(step, device)["median"]

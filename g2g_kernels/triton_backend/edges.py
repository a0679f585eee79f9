"""The `EdgeHalf` in Triton: allocates for the kernels of edge_kernels.py and starts them."""

from torch import Tensor

from g2g_kernels.call import Call, Gradients, Tables
from g2g_kernels.layout import Layout
from g2g_kernels.triton_backend import edge_kernels, launch, problem, table_sums, tiles
from g2g_kernels.triton_backend.edge_kernels import EdgeList
from g2g_kernels.triton_backend.problem import Problem, rows

_STEPS_PER_PART = 16  # of `sum_tables`, on average: enough to outweigh the partial sum that a program stores
_MAX_PARTS = 64


def merge(call: Call, out: Tensor, stats: Tensor) -> None:
    launch.over_queries(
        edge_kernels.merge, call, tiles.choose("edges", call), *_shared(call), rows(out), stats
    )


def weigh(call: Call, stats: Tensor, grad_out: Tensor, row_mean: Tensor) -> Tensor:
    graph, tile = _graph(call), tiles.choose("edges", call)
    batch, heads = call.query.shape[:2]
    weighed = stats.new_empty((batch // graph.shape[0], heads, 3, graph.num_edges))
    arguments = (*_shared(call), stats, rows(grad_out), weighed, row_mean, graph.num_edges)
    launch.over_queries(edge_kernels.weigh, call, tile, *arguments)
    return weighed


def add_gradients(call: Call, weighed: Tensor, grad_out: Tensor, row_mean: Tensor, grads: Gradients) -> None:
    tile, num_edges = tiles.choose("edges", call), weighed.shape[3]
    shared, upstream = (*_shared(call), weighed, row_mean), rows(grad_out)
    launch.over_queries(edge_kernels.add_to_queries, call, tile, *shared, rows(grads.query), num_edges)
    of_keys = (upstream, rows(grads.key), rows(grads.value))
    launch.over_keys(edge_kernels.add_to_keys, call, tile, *shared, *of_keys, num_edges)
    if any(grad is not None for grad in grads.tables):
        add_table_gradients(call, weighed, grad_out, row_mean, grads.tables)


def add_table_gradients(
    call: Call, weighed: Tensor, grad_out: Tensor, row_mean: Tensor, grads: Tables
) -> None:
    tile, num_used = tiles.choose("edges", call), _graph(call).max_label
    copies, heads, _, num_edges = weighed.shape
    shared, upstream = (*_shared(call), weighed, row_mean), rows(grad_out)
    label_blocks = tiles.blocks(num_used, tile)
    parts = min(1 + copies * num_edges // (label_blocks * tile.STEP * _STEPS_PER_PART), _MAX_PARTS)
    partial_sums = table_sums.allocate(grads, parts, heads, num_used)
    of_tables = (upstream, partial_sums, num_used, parts, copies, num_edges)
    launch.start(edge_kernels.sum_tables, call, tile, heads * parts * label_blocks, *shared, *of_tables)
    entries = max(grad[:, 1 : num_used + 1].numel() for grad in grads if grad is not None)
    sums = (shared[0], partial_sums, grads, num_used, parts)
    launch.start(table_sums.finish_gradients, call, tile, tiles.blocks(entries, tile), *sums)


def unpack(weighed: Tensor) -> tuple[Tensor, Tensor]:
    return weighed[:, :, 0], weighed[:, :, 2]


def _graph(call: Call) -> Layout:
    assert call.graph is not None
    return call.graph


def _shared(call: Call) -> tuple[Problem, EdgeList]:
    graph = _graph(call)
    return problem.for_edges(call), EdgeList(
        graph.row, graph.label, graph.by_col, graph.by_label, graph.label_start
    )

"""The fused forward pass: online softmax over a block of queries and its range of keys."""

import triton.language as tl
from torch import Tensor

from g2g_kernels.call import Call
from g2g_kernels.triton_backend import band, blocks, cells, dropout_mask, launch, problem, sweep, tiles
from g2g_kernels.triton_backend.band import Corner
from g2g_kernels.triton_backend.problem import Problem, Rows


def run(call: Call, p: Problem, out: Tensor, stats: Tensor) -> None:
    tile = tiles.choose("forward", call)
    launch.over_queries(attend, call, tile, p, problem.rows(out), stats)


@launch.kernel
def attend(
    p: Problem,
    out: Rows,
    stats: tl.tensor,
    num_queries: tl.int32,
    num_keys: tl.int32,
    num_labels: tl.int32,
    LINES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    stream, first = blocks.own_block(num_queries, LINES, p.is_causal)  # The longest sweeps start first.
    at = blocks.place(p, stream, num_queries, num_keys, num_labels)
    i = first + tl.arange(0, LINES)
    present = i < num_queries
    q = blocks.load_rows(p.query, at.item, at.head, i, present)
    folded = blocks.rounded(cells.fold(p, at, q, 0), q.dtype)
    hash_keys = dropout_mask.stream_keys(p, at)

    top = tl.full([LINES], -float("inf"), tl.float32)
    total = tl.full([LINES], 0, tl.float32)
    kept_parts = tl.full([LINES, cells.PARTS], 0, tl.float32)
    result = tl.full([LINES, out.width], 0, tl.float32)
    keys, holes = sweep.begin(p, at, first, LINES, STEP, False)
    for zone in tl.static_range(1 if p.middle is None else 3):
        span = band.span(p, keys, first, LINES, zone)
        zone_parts = tl.full([LINES, cells.PARTS], 0, tl.float32)
        for offset in tl.range(span.start, span.stop, STEP, num_stages=band.stages(zone, p.has_windows)):
            start = span.origin + offset
            corner = Corner(first, start)
            j = tl.multiple_of(start, STEP) + tl.arange(0, STEP)
            live = sweep.live_keys(p, at, j)
            k = blocks.load_rows(p.key, at.item, at.kv_head, j, live)
            labels = cells.labels_of(p, at, i[:, None], j[None, :])
            product = blocks.dot(p, folded, tl.trans(k))
            score = band.scores(p, at, product, q, k, i[:, None], j[None, :], labels, corner, zone, False)
            score, holes = sweep.hide(p, at, keys, holes, score, i, start, False)
            weight, decay, top, total = cells.softmax_step(p, score, top, total)
            if p.dropout is not None:
                weight = tl.where(dropout_mask.tile_keeps(p, hash_keys, i, start, STEP, False), weight, 0.0)
                kept_parts = kept_parts * decay[:, None] + cells.partial_sums(weight)
            v = blocks.load_rows(p.value, at.item, at.kv_head, j, live)
            result = blocks.finished(blocks.dot(p, weight, v, result * decay[:, None]))
            if p.pos_value is not None:
                if zone == band.BAND:
                    result = band.add_rows(p, at, result, weight, p.pos_value, corner, False)
                else:
                    zone_parts = zone_parts * decay[:, None] + cells.partial_sums(weight)
        if p.pos_value is not None and zone != band.BAND:
            result += tl.sum(zone_parts, 1)[:, None] * band.end_row(p, at, p.pos_value, zone, False)

    factor = cells.inverse(total)
    if p.dropout is not None:
        factor *= p.dropout.keep_scale
        kept_total = tl.sum(kept_parts, 1)
    else:
        kept_total = total
    if p.rel_value is not None:
        result += kept_total[:, None] * blocks.table_rows(p.rel_value, at, 0)
    blocks.store_rows(out, at.item, at.head, i, present, result * factor[:, None])
    cells.store_stats(stats, at, i, present, top if p.natural_units else top * p.scale, total)

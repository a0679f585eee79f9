"""What backward's first sweep leaves of each row, and how every later kernel gets score gradients from it."""

# Which members of a Problem are None is settled when a kernel is compiled, by its caller.
# mypy: disable-error-code="union-attr"

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from g2g_kernels.triton_backend import band, blocks, cells, dropout_mask, sweep
from g2g_kernels.triton_backend.band import Corner
from g2g_kernels.triton_backend.blocks import Place
from g2g_kernels.triton_backend.problem import Problem, Rows


class RowTerms(NamedTuple):
    """Contiguous float32 [B * H, blocks, lines] each."""

    shift: Tensor  # see cells.Normaliser
    log2_total: Tensor
    mean: Tensor
    centre: Tensor  # the mean, less what rel_value[0] adds to the grad_weight of a cell that dropout keeps
    lines: tl.constexpr  # The first sweep fills whole blocks, so the others load vectors with no mask.


class Recomputed(NamedTuple):
    """A tile [queries, keys], and its inputs with zeros for padding."""

    kept: tl.tensor  # see `grad_scores`
    grad_score: tl.tensor
    q: tl.tensor
    k: tl.tensor
    upstream: tl.tensor


@triton.jit
def slots(terms: RowTerms, at: Place, i: tl.tensor) -> tl.tensor:
    return at.stream * ((at.num_queries + terms.lines - 1) // terms.lines) * terms.lines + i


@triton.jit
def grad_scores(
    p: Problem,
    at: Place,
    i: tl.tensor,
    labels: tl.tensor,
    weight: tl.tensor,
    grad_weight: tl.tensor,
    keeps: tl.tensor,
    mean: tl.tensor,
    centre: tl.tensor,
) -> tuple:
    """From grad_out . v: the weights that dropout keeps, not yet rescaled, and the scores' gradients."""
    if p.grad_weights is not None:
        grad_weight += cells.look_up(p.grad_weights, at, i, at.num_queries, labels)
    if p.dropout is None:
        kept, deviation = weight, grad_weight - centre
    else:
        kept = tl.where(keeps, weight, 0.0)
        deviation = tl.where(keeps, grad_weight * p.dropout.keep_scale - centre, -mean)
    return kept, weight * deviation


@triton.jit
def recompute(
    p: Problem,
    at: Place,
    terms: RowTerms,
    grad_out: Rows,
    corner: Corner,
    LINES: tl.constexpr,
    STEP: tl.constexpr,
) -> Recomputed:
    """Any one tile, for the sums that follow neither a row nor a column. Its edges are holes."""
    i, j = corner.first + tl.arange(0, LINES), corner.start + tl.arange(0, STEP)
    own = slots(terms, at, i)
    shift, log2_total = tl.load(terms.shift + own), tl.load(terms.log2_total + own)
    mean, centre = tl.load(terms.mean + own), tl.load(terms.centre + own)
    sees_any, live = shift != float("inf"), sweep.live_keys(p, at, j)
    q = blocks.load_rows(p.query, at.item, at.head, i, sees_any)
    k = blocks.load_rows(p.key, at.item, at.kv_head, j, live)
    upstream = blocks.load_rows(grad_out, at.item, at.head, i, sees_any)
    v = blocks.load_rows(p.value, at.item, at.kv_head, j, live)

    labels = cells.labels_of(p, at, i[:, None], j[None, :])
    product = blocks.dot(p, cells.fold(p, at, q, 0), tl.trans(k))
    score = band.scores(p, at, product, q, k, i[:, None], j[None, :], labels, corner, band.BAND, False)
    score = sweep.hide_alone(p, at, score, i, corner.start)
    weight = cells.weights(p, score, shift[:, None], log2_total[:, None])
    grad_weight = blocks.dot(p, upstream, tl.trans(v))
    grad_weight = band.grad_weights(p, at, grad_weight, upstream, corner, band.BAND, False)
    keeps = True
    if p.dropout is not None:
        keeps = dropout_mask.tile_keeps(p, dropout_mask.stream_keys(p, at), i, corner.start, STEP, False)
    kept, grad_score = grad_scores(
        p, at, i[:, None], labels, weight, grad_weight, keeps, mean[:, None], centre[:, None]
    )
    return Recomputed(kept, grad_score, q, k, upstream)

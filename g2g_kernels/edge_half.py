"""The edge half of attention over an edge list: what the fused pass leaves to Triton or CUDA kernels.

The fused pass covers the visible pairs of label 0 and owns row 0 of every table. The edge half covers every
edge e = (i, j, r), near or far. For batch item b and head h, with k and v from head h // (H // Hkv), and
with absent tables left out:

    folded[e] = q[i] * gate[r] + rel_query[r]
    score[e]  = scale * (folded[e] . k[j] + q[i] . (rel_key[r] - rel_key[0]))  + bias[r] + mask[i, j]
    kept[e]   = 0 if dropout.py drops the pair, else dropout.keep_scale(p);  1 without dropout

Label 0's key term is constant along a row, so the fused pass omits it and the edges subtract it. Softmax
ignores the shift, which therefore has no gradient. Its bias is not shifted: it may be -1e9 or -inf.

Position tables come with a row for each distance from -M to M, in the input's dtype but for the bias.
With the row d = clamp(j - i, -M, M) + M, wherever these formulas have

    rel_key[r]    add positions.key[d]          rel_value[r]  add positions.value[d]
    rel_query[r]  add positions.query[d]        bias[r]       add positions.bias[d]

An edge is hidden if `is_causal` and j > i, or if the mask is False or -inf there. A hidden edge adds nothing,
and its k[j] and v[j] may hold NaN. `window` and `segments` hide no edge.

In every method `call.graph` is an edge list with at least one edge and with the fields of `Layout.indexed`.
If it holds one graph, that graph serves all B items. Sums are float32. Tensors in the input's dtype are
updated in place, by one read, one float32 sum and one rounding to nearest. Their last stride is 1 and their
other strides are arbitrary. No method may synchronise with the host.
"""

from typing import Protocol

from torch import Tensor

from g2g_kernels.call import Call, Gradients, Tables


class EdgeHalf(Protocol):
    """`stats` is contiguous float32 [B, H, Nq, 2]: a row's largest score `top` (natural units) and `total`,
    the sum of exp(score - top) before dropout. A row that sees nothing has top = -inf, total = 0 and out = 0.
    """

    def merge(self, call: Call, out: Tensor, stats: Tensor) -> None:
        """Runs after the fused pass has filled `out` [B, H, Nq, Dv] and `stats` with its own softmax.

            top'   = max(top, score[e] over the row's edges)
            plain  = total * exp(top - top')
            total' = plain + sum(exp(score[e] - top'))
            out'   = (plain * out + sum(exp(score[e] - top') * kept[e] * (v[j] + rel_value[r]))) / total'

        A row with no visible edge may be left untouched.
        """

    def weigh(self, call: Call, stats: Tensor, grad_out: Tensor, row_mean: Tensor) -> Tensor:
        """The first step of backward, before the fused pass. With the merged `stats`:

            weight[e]      = exp(score[e] - top) / total
            grad_weight[e] = kept[e] * grad_out[i] . (v[j] + rel_value[r])
            row_mean[i]    = sum(weight[e] * grad_weight[e] over the row's edges)

        `row_mean` is contiguous float32 [B, H, Nq] and arrives uninitialised: rows without edges get 0.
        Returns whatever `add_gradients` needs; a few floats per edge and head keep within the memory target.
        """

    def add_gradients(
        self, call: Call, weighed: Tensor, grad_out: Tensor, row_mean: Tensor, grads: Gradients
    ) -> None:
        """The last step of backward. The fused pass has added its pairs to `row_mean`, written its share to
        all of grads.query, grads.key and grads.value, and filled row 0 of the tables' gradients.

            ds = weight[e] * (grad_weight[e] - row_mean[i])

            grads.query[i] += scale * ds * (gate[r] * k[j] + rel_key[r])
            grads.key[j]   += scale * ds * folded[e]                        (over the group's heads too)
            grads.value[j] += weight[e] * kept[e] * grad_out[i]             (likewise)

            tables.key[r]   += scale * ds * q[i]        tables.gate[r] += scale * ds * q[i] * k[j]
            tables.query[r] += scale * ds * k[j]        tables.bias[r] += ds
            tables.value[r] += weight[e] * kept[e] * grad_out[i]

        The tables' gradients are contiguous float32 [1 or H, L, width], zero so far beyond row 0. Under
        `torch.are_deterministic_algorithms_enabled()` the order of every sum must be fixed. The gradients
        of the mask and the position tables are left alone.
        """

    def add_table_gradients(
        self, call: Call, weighed: Tensor, grad_out: Tensor, row_mean: Tensor, grads: Tables
    ) -> None:
        """The tables' part of `add_gradients` alone. It reads no table's entries and no edge's label, but
        only `by_label` and `label_start`, so it can sum by any other property of the edges."""

    def unpack(self, weighed: Tensor) -> tuple[Tensor, Tensor]:
        """weight and grad_weight, each [B if the graph is shared else 1, H, E]."""

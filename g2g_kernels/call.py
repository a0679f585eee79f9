"""One checked attention call, and what a back end must provide to run it."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from g2g_kernels.layout import UNCHECKED, Layout


class Tables(NamedTuple):
    """Contiguous [1 or H, L, width] each, in float32 (float64 for float64 inputs). All have the same L."""

    key: Tensor | None
    query: Tensor | None
    value: Tensor | None
    bias: Tensor | None  # width 1
    gate: Tensor | None


class PositionTables(NamedTuple):
    """Contiguous [1 or H, T, width] each, in the dtype of `Tables`. All have the same T."""

    key: Tensor | None = None
    query: Tensor | None = None
    value: Tensor | None = None
    bias: Tensor | None = None  # width 1

    @property
    def num_rows(self) -> int:
        """T, or 0 if there is no table."""
        return next((table.shape[1] for table in self if table is not None), 0)


NO_POSITIONS = PositionTables()


@dataclass(slots=True)  # Freezing it would make each one four times as slow to build.
class Call:
    """No size is 0. Any strides are allowed, except that the last of query, key and value is 1."""

    query: Tensor  # [B, H, Nq, D]
    key: Tensor  # [B, Hkv, Nk, D]
    value: Tensor  # [B, Hkv, Nk, Dv]
    tables: Tables
    graph: Layout | None  # None if it has no edge; an edge list if there is a gate, or with edges_only
    mask: Tensor | None  # bool or float [1 or B, 1 or H, 1 or Nq, 1 or Nk]
    segments: Tensor | None  # int32 [1 or B, N, 2], contiguous: the bounds of segments.py
    window: int | None  # less than N
    is_causal: bool
    scale: float
    dropout_p: float
    seed: Tensor | None  # see dropout.py; None if dropout_p is 0
    segment_span: int = UNCHECKED  # see segments.py
    # int32 [2R + 1], contiguous, from 0 to T - 1: the pair (i, j) has entry clamp(j - i, -R, R) + R.
    position_labels: Tensor | None = None  # None exactly if there is no position table
    positions: PositionTables = NO_POSITIONS
    edges_only: bool = False  # No pair is near. Then there is a graph, and neither window nor segments.

    @property
    def is_local(self) -> bool:
        return self.window is not None or self.segments is not None

    def near_ranges(self) -> Tensor | None:
        """int32 [2, 1 or B, N]: the positions near i are [0, b, i] up to but excluding [1, b, i].

        Nearness is symmetric, so these are a key's queries as well as a query's keys. None: all are near.
        """
        if self.window is None:
            return None if self.segments is None else self.segments.permute(2, 0, 1).contiguous()
        length = self.query.shape[2]
        position = torch.arange(length, dtype=torch.int32, device=self.query.device)[None]
        start, stop = (0, length) if self.segments is None else self.segments.unbind(2)
        return torch.stack(
            [(position - self.window).clamp(min=start), (position + self.window + 1).clamp(max=stop)]
        )

    def live_keys(self) -> Tensor | None:
        """bool [1 or B, 1 or H, 1, 1 or Nk]: keys that the mask shows to some query.

        The others are padding. They may hold NaN, so they must not be read even with weight 0.
        """
        if self.mask is None:
            return None
        strongest = self.mask if self.mask.shape[2] == 1 else self.mask.amax(2, keepdim=True)
        return strongest if strongest.dtype == torch.bool else strongest != -torch.inf


class Gradients(NamedTuple):
    """Shaped like the call's tensors. The mask's arrives zeroed, and the others uninitialised."""

    query: Tensor
    key: Tensor
    value: Tensor
    tables: Tables
    mask: Tensor | None  # contiguous, in the dtype of the tables; summed over what the mask broadcasts
    positions: PositionTables = NO_POSITIONS

    def zero_tables(self) -> None:
        """Those of the positions too."""
        for grad in (*self.tables, *self.positions):
            if grad is not None:
                grad.zero_()


class Backend(Protocol):
    """A module that fills buffers which the caller allocates. Their last stride is 1, as is grad_out's.

    `out` is [B, H, Nq, Dv]. `stats` is contiguous [B, H, Nq, 2] in the tables' dtype, and passes each row's
    softmax normaliser from `forward` to `backward` in the back end's own form. Two numbers fit, because a
    single log-sum-exp loses the sum beside a mask value such as -1e9.
    """

    def describe(self) -> str:
        """What is built and chosen, for `g2g info`."""

    def why_not(self, device: torch.device, dtype: torch.dtype, head_size: int) -> str | None:
        """Why it cannot run such a call, or None if it can. `head_size` is the larger of D and Dv."""

    def forward(self, call: Call, out: Tensor, stats: Tensor) -> None: ...

    def backward(
        self, call: Call, out: Tensor, stats: Tensor, grad_out: Tensor, grads: Gradients
    ) -> None: ...

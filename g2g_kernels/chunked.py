"""The `torch` back end: plain tensor operations on chunks of queries. Any device, float64 too.

A chunk's softmax has two parts. Plain cells (label 0) are one matrix product over the chunk's key range,
with holes where the edges are; edges come from the edge list. Backward computes the chunk again.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from g2g_kernels import dropout
from g2g_kernels.call import Call, Gradients

CHUNK_ELEMENTS = 2**21  # the size that a chunk's largest tensor aims for
LOCAL_CHUNK_ROWS = 128  # More rows would widen a local chunk's key range for nothing.


def describe() -> str:
    return "chunked tensor operations; any device, float64 too"


def why_not(device: torch.device, dtype: torch.dtype, head_size: int) -> str | None:
    return None


def forward(call: Call, out: Tensor, stats: Tensor) -> None:
    with torch.autocast(call.query.device.type, enabled=False):
        for chunk in _chunks(call, stats.dtype):
            out[:, :, chunk.rows], stats[:, :, chunk.rows] = chunk.forward()


def backward(call: Call, out: Tensor, stats: Tensor, grad_out: Tensor, grads: Gradients) -> None:
    grad_key, grad_value = (x.new_zeros(x.shape, dtype=stats.dtype) for x in (grads.key, grads.value))
    grads.zero_tables()
    sums = grads._replace(key=grad_key, value=grad_value)
    with torch.autocast(call.query.device.type, enabled=False):
        for chunk in _chunks(call, stats.dtype):
            chunk.backward(stats[:, :, chunk.rows], grad_out[:, :, chunk.rows].to(stats.dtype), sums)
    grads.key.copy_(grad_key)
    grads.value.copy_(grad_value)


def _chunks(call: Call, dtype: torch.dtype) -> Iterator["_Chunk"]:
    batch, heads, num_queries, size = call.query.shape
    num_keys = call.key.shape[2]
    key, value = call.key.to(dtype), call.value.to(dtype)
    if (live := call.live_keys()) is not None:
        if live.shape[1] > 1:
            live = live.unflatten(1, (key.shape[1], -1)).any(2)
        key, value = key.where(live.mT, 0), value.where(live.mT, 0)

    edges = _edges_by_row(call)
    near = call.near_ranges()
    span = num_keys if near is None else int((near[1] - near[0]).max()) + LOCAL_CHUNK_ROWS
    step = max(1, CHUNK_ELEMENTS // (batch * heads * span))
    step = step if near is None else min(step, LOCAL_CHUNK_ROWS)
    max_edges = CHUNK_ELEMENTS // (heads * max(size, value.shape[3]))
    edges_before = torch.searchsorted(edges[1], torch.arange(num_queries + 1, device=key.device)).cpu()
    start = 0
    while start < num_queries:
        fitting = int(torch.searchsorted(edges_before, edges_before[start] + max_edges, right=True)) - 1
        stop = max(start + 1, min(start + step, fitting))
        own_edges = edges[:, int(edges_before[start]) : int(edges_before[stop])]
        yield _Chunk(call, key, value, near, slice(start, stop), own_edges)
        start = stop


def _edges_by_row(call: Call) -> Tensor:
    """[4, E]: batch item, row, col and label, sorted by row."""
    batch, _, num_queries, _ = call.query.shape
    if call.graph is None:
        return torch.zeros(4, 0, dtype=torch.long, device=call.query.device)
    row, col, label = call.graph.edges()
    edges = torch.stack([row // num_queries, row % num_queries, col, label])
    if call.graph.shape[0] != batch:
        edges = edges.repeat(1, batch)
        edges[0] = torch.arange(batch, device=row.device).repeat_interleave(len(row))
    return edges[:, edges[1].argsort(stable=True)]


class _Chunk:
    """The scores of c queries: plain cells [B, H, c, K] and edges [E, H]."""

    def __init__(
        self, call: Call, key: Tensor, value: Tensor, near: Tensor | None, rows: slice, edges: Tensor
    ) -> None:
        self.call, self.rows = call, rows
        self.kv_heads, num_keys = key.shape[1:3]
        first = 0 if near is None else int(near[0, :, rows].min())
        last = num_keys if near is None else int(near[1, :, rows].max())
        self.cols = slice(first, min(last, rows.stop) if call.is_causal else last)
        self.item, self.row, self.col, self.label = edges
        self.local_row = self.row - rows.start

        self.query = call.query[:, :, rows].to(key.dtype)
        self.key, self.value = key[:, :, self.cols], value[:, :, self.cols]
        group = self.query.shape[1] // self.kv_heads
        self.edge_query = self.query[self.item, :, self.local_row]  # [E, H, D]
        self.edge_key = key[self.item, :, self.col].repeat_interleave(group, dim=1)
        self.edge_value = value[self.item, :, self.col].repeat_interleave(group, dim=1)

        # Each table's row for label 0, [1 or H, 1, width], and for each edge, [E, 1 or H, width].
        given = {name: table for name, table in call.tables._asdict().items() if table is not None}
        self.plain_rows = {name: table[:, :1] for name, table in given.items()}
        self.edge_rows = {name: table.transpose(0, 1)[self.label] for name, table in given.items()}
        self.folded, row_constant = self._fold(self.query, self.plain_rows)
        self.edge_folded, edge_constant = self._fold(self.edge_query, self.edge_rows)
        self.score = self._per_head(self.folded, self.key.mT) + row_constant
        self.edge_score = ((self.edge_folded * self.edge_key).sum(-1, keepdim=True) + edge_constant)[..., 0]
        self._hide(near, num_keys)

    def forward(self) -> tuple[Tensor, Tensor]:
        top = self.score.amax(-1, keepdim=True).transpose(1, 2).contiguous()  # [B, c, H, 1]
        slots = (self.item * top.shape[1] + self.local_row)[:, None].expand_as(self.edge_score)
        top.view(-1, top.shape[2]).scatter_reduce_(0, slots, self.edge_score, "amax")
        top = top.transpose(1, 2).clamp(min=torch.finfo(top.dtype).min)
        weight, edge_weight = self._weights(top)
        total = self._add_to_rows(weight.sum(-1, keepdim=True), edge_weight[..., None])
        inverse = torch.where(total == 0, 0, 1 / total)

        kept, edge_kept = self._kept()
        weight, edge_weight = weight * kept, edge_weight * edge_kept
        out = self._per_head(weight, self.value)
        if "value" in self.plain_rows:
            out += weight.sum(-1, keepdim=True) * self.plain_rows["value"]
        edge_out = edge_weight[..., None] * (self.edge_value + self.edge_rows.get("value", 0))
        return self._add_to_rows(out, edge_out) * inverse, torch.cat([top, inverse], dim=-1)

    def backward(self, stats: Tensor, grad_out: Tensor, grads: Gradients) -> None:
        top, inverse = stats.split(1, dim=-1)
        weight, edge_weight = self._weights(top)
        weight, edge_weight = weight * inverse, edge_weight * self._at_edges(inverse)[..., 0]
        kept, edge_kept = self._kept()
        edge_grad_out = self._at_edges(grad_out)
        # A query that sees nothing is padding, and may hold NaN.
        self.query, self.folded = (x.where(inverse != 0, 0) for x in (self.query, self.folded))
        is_live = self._at_edges(inverse) != 0
        self.edge_query, self.edge_folded = (x.where(is_live, 0) for x in (self.edge_query, self.edge_folded))

        grad_weight = self._per_head(grad_out, self.value.mT)
        if "value" in self.plain_rows:
            grad_weight += (grad_out * self.plain_rows["value"]).sum(-1, keepdim=True)
        grad_weight *= kept
        edge_value = self.edge_value + self.edge_rows.get("value", 0)
        edge_grad_weight = (edge_grad_out * edge_value).sum(-1) * edge_kept
        mean = self._add_to_rows(
            (weight * grad_weight).sum(-1, keepdim=True), (edge_weight * edge_grad_weight)[..., None]
        )
        grad_score = weight * (grad_weight - mean)
        edge_grad_score = (edge_weight * (edge_grad_weight - self._at_edges(mean)[..., 0]))[..., None]
        # A row's score gradients sum to 0. What rounding leaves is taken off in proportion to the weights,
        # or a label that holds nearly all of each row would collect it as its gradient.
        grad_constant = grad_score.sum(-1, keepdim=True)
        excess = self._add_to_rows(grad_constant.clone(), edge_grad_score)
        grad_constant -= excess * weight.sum(-1, keepdim=True)
        edge_grad_score -= self._at_edges(excess) * edge_weight[..., None]
        weight, edge_grad_value = weight * kept, (edge_weight * edge_kept)[..., None] * edge_grad_out

        grad_query, plain_grads = self._fold_backward(
            self.query, self.plain_rows, self._per_head(grad_score, self.key), grad_constant
        )
        edge_grad_query, edge_grads = self._fold_backward(
            self.edge_query, self.edge_rows, edge_grad_score * self.edge_key, edge_grad_score
        )
        plain_grads["value"], edge_grads["value"] = weight.sum(-1, keepdim=True) * grad_out, edge_grad_value
        grads.query[:, :, self.rows] = self._add_to_rows(grad_query, edge_grad_query)
        self._add_to_keys(grads.key, grad_score, self.folded, edge_grad_score * self.edge_folded)
        self._add_to_keys(grads.value, weight, grad_out, edge_grad_value)
        for name, grad in grads.tables._asdict().items():
            if grad is not None:
                grad[:, :1] += plain_grads[name].sum_to_size(self.plain_rows[name].shape)
                per_edge = edge_grads[name].sum_to_size(self.edge_rows[name].shape)
                grad.index_add_(1, self.label, per_edge.transpose(0, 1))
        if grads.mask is not None:
            self._add_to_mask(grads.mask, grad_score, edge_grad_score[..., 0])

    def _fold(self, query: Tensor, rows: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """With one label's table rows, score = folded . key + constant."""
        folded = query * rows.get("gate", 1) + rows.get("query", 0)
        constant = (query * rows["key"]).sum(-1, keepdim=True) if "key" in rows else query.new_zeros(())
        return folded * self.call.scale, constant * self.call.scale + rows.get("bias", 0)

    def _fold_backward(
        self, query: Tensor, rows: dict[str, Tensor], grad_folded: Tensor, grad_constant: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        grad_folded, grad_product = grad_folded * self.call.scale, grad_constant * self.call.scale
        grad_query = grad_folded * rows.get("gate", 1) + grad_product * rows.get("key", 0)
        grad_rows = {"query": grad_folded, "bias": grad_constant}
        for name, factor in (("gate", grad_folded), ("key", grad_product)):
            if name in rows:
                grad_rows[name] = factor * query
        return grad_query, grad_rows

    def _hide(self, near: Tensor | None, num_keys: int) -> None:
        """Sets the scores of invisible pairs, and the plain cells under edges, to -inf."""
        i, j = self._positions()
        if self.call.mask is not None:
            mask = self.call.mask.expand(*self.call.query.shape[:3], num_keys)
            self.score = _apply_mask(self.score, mask[:, :, self.rows, self.cols])
            self.edge_score = _apply_mask(self.edge_score, mask[self.item, :, self.row, self.col])
        if near is not None:
            start, stop = near[:, :, None, self.rows, None]
            self.score.masked_fill_((j < start) | (j >= stop), -torch.inf)
        if self.call.is_causal:
            self.score.masked_fill_(j > i, -torch.inf)
            self.edge_score.masked_fill_((self.col > self.row)[:, None], -torch.inf)
        inside = (self.col >= self.cols.start) & (self.col < self.cols.stop)
        self.score[
            self.item[inside], :, self.local_row[inside], self.col[inside] - self.cols.start
        ] = -torch.inf

    def _weights(self, top: Tensor) -> tuple[Tensor, Tensor]:
        return (self.score - top).exp(), (self.edge_score - self._at_edges(top)[..., 0]).exp()

    def _kept(self) -> tuple[Tensor | float, Tensor | float]:
        """Dropout's factor for the plain cells and for the edges."""
        seed, p = self.call.seed, self.call.dropout_p
        if seed is None:
            return 1.0, 1.0
        batch, heads = self.query.shape[:2]
        rows, columns = dropout.keys(seed, batch, heads, max(self.rows.stop, self.call.key.shape[2]))
        plain = ~dropout.drops(rows[:, :, self.rows, None], columns[:, :, None, self.cols], p)
        edges = ~dropout.drops(rows[self.item, :, self.row], columns[self.item, :, self.col], p)
        factor = self.query.new_full((), dropout.keep_scale(p))
        return plain * factor, edges * factor

    def _positions(self) -> tuple[Tensor, Tensor]:
        i, j = (torch.arange(s.start, s.stop, device=self.query.device) for s in (self.rows, self.cols))
        return i[:, None], j

    def _grouped(self, x: Tensor) -> Tensor:
        """[B, H, c, n] -> [B, Hkv, group * c, n]: heads that share keys become more rows."""
        return x.reshape(x.shape[0], self.kv_heads, -1, x.shape[3])

    def _per_head(self, left: Tensor, shared: Tensor) -> Tensor:
        return (self._grouped(left) @ shared).view(*left.shape[:3], -1)

    def _at_edges(self, per_row: Tensor) -> Tensor:
        return per_row[self.item, :, self.local_row]

    def _add_to_rows(self, per_row: Tensor, per_edge: Tensor) -> Tensor:
        return _add_at(per_row, self.item, self.local_row, per_edge)

    def _add_to_keys(self, grad: Tensor, cells: Tensor, per_row: Tensor, per_edge: Tensor) -> None:
        grad[:, :, self.cols] += self._grouped(cells).mT @ self._grouped(per_row)
        _add_at(grad, self.item, self.col, per_edge.unflatten(1, (self.kv_heads, -1)).sum(2))

    def _add_to_mask(self, grad: Tensor, grad_score: Tensor, edge_grad_score: Tensor) -> None:
        batch, heads, queries, keys = grad.shape
        block = grad[:, :, self.rows if queries > 1 else slice(1), self.cols if keys > 1 else slice(1)]
        block += grad_score.sum_to_size(block.shape)
        head = torch.arange(edge_grad_score.shape[1], device=grad.device) % heads
        item, row, col = self.item[:, None] % batch, self.row[:, None] % queries, self.col[:, None] % keys
        cell = ((item * heads + head) * queries + row) * keys + col
        grad.view(-1).index_add_(0, cell.flatten(), edge_grad_score.flatten())


def _apply_mask(score: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype == torch.bool:
        return score.where(mask, -torch.inf)
    return (score + mask).where(mask != -torch.inf, -torch.inf)


def _add_at(target: Tensor, item: Tensor, position: Tensor, source: Tensor) -> Tensor:
    """target[item, :, position] += source. Unlike index_put_, index_add_ sums in a fixed order on a CPU."""
    _, heads, length, width = target.shape
    target = target.contiguous()
    slot = (item[:, None] * heads + torch.arange(heads, device=item.device)) * length + position[:, None]
    target.view(-1, width).index_add_(0, slot.flatten(), source.flatten(0, 1))
    return target

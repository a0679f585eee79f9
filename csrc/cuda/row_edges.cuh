// The scores, values and dropout of one row's edges.
#pragma once

#include "cuda/dropout.cuh"
#include "cuda/walk.cuh"

namespace g2g::cuda {

struct RowEdge {
  int id, col, label;

  __device__ static RowEdge at(const Graph& graph, unsigned position) {
    return {static_cast<int>(position), __ldg(graph.col + position), __ldg(graph.label + position)};
  }
};

// Into `stats` and `row_mean`.
__device__ inline Index row_offset(const Problem& p, Place place, int row) {
  return (Index{place.item} * p.heads + place.head) * p.queries + row;
}

__device__ inline Place key_place(const Problem& p, Place place) {
  return p.heads == p.kv_heads ? place : place.at_head(place.head / (p.heads / p.kv_heads));
}

// What the mask adds to a score: -inf where it hides the pair.
__device__ inline float mask_term(const Mask& mask, Place place, int row, int col) {
  if (!mask.data) return 0.f;
  const Index offset = place.item * mask.item_stride + place.head * mask.head_stride + row * mask.row_stride +
                       col * mask.col_stride;
  if (mask.dtype == DType::boolean)
    return __ldg(static_cast<const std::uint8_t*>(mask.data) + offset) ? 0.f : -INFINITY;
  if (mask.dtype == DType::float32) return __ldg(static_cast<const float*>(mask.data) + offset);
  const std::uint16_t bits = __ldg(static_cast<const std::uint16_t*>(mask.data) + offset);
  return mask.dtype == DType::float16 ? __half2float(__ushort_as_half(bits))
                                      : __uint_as_float(std::uint32_t{bits} << 16);
}

// The part that `merge` and `weigh` have in common.
template <class F>
class RowEdges {
 public:
  struct Fetched {
    RowEdge edge;
    typename F::Bits key, value;
  };

  __device__ RowEdge edge_at(unsigned position) const { return RowEdge::at(p_.graph, position); }

  __device__ Fetched fetch(RowEdge edge) const {
    return {edge, F::read(p_.key, key_place_, edge.col), F::read(p_.value, key_place_, edge.col)};
  }

 protected:
  __device__ RowEdges(const Problem& p, const Line& line)
      : p_(p),
        line_(line),
        dropout_(p.dropout, static_cast<std::uint32_t>(line.place.item) * p.heads + line.place.head,
                 line.index),
        key_place_(key_place(p, line.place)),
        query_(F::read(p.query, line.place, line.index)) {}

  // -inf if the edge is hidden, whatever its key holds. Backward must get forward's very bits, or a large
  // mask value would round them apart: so no product here is left for the compiler to fuse as it likes.
  __device__ float score(const Fetched& fetched) const {
    const Tables& tables = p_.tables;
    const int col = fetched.edge.col, label = fetched.edge.label;
    const float mask = mask_term(p_.mask, line_.place, line_.index, col);
    const Slice query = query_.widened(), key = fetched.key.widened();

    float dot = add_dot(0.f, tables.gate.data ? query * table_row(tables.gate, label) : query, key);
    if (tables.query.data) dot = add_dot(dot, table_row(tables.query, label), key);
    if (tables.key.data) {
      const Slice own = table_row(tables.key, label), plain = table_row(tables.key, 0);
      dot = add_dot(dot, query, Slice::of([&](int c) { return own.at[c] - plain.at[c]; }));
    }
    const float bias = tables.bias.data ? bias_of(label) - bias_of(0) : 0.f;
    const float score = fmaf(p_.scale, line_.teams.sum_within(dot), bias) + mask;
    return mask == -INFINITY || (p_.is_causal && col > line_.index) ? -INFINITY : score;
  }

  __device__ Slice value(const Fetched& fetched) const {
    const Slice value = fetched.value.widened();
    return p_.tables.value.data ? value + table_row(p_.tables.value, fetched.edge.label) : value;
  }

  const Problem& p_;
  const Line line_;
  const RowDropout dropout_;

 private:
  __device__ Slice table_row(const Rows& table, int label) const {
    return F::read_table(table, line_.place, label);
  }

  __device__ float bias_of(int label) const {
    return __ldg(address_of<float>(p_.tables.bias, {0, line_.place.head, 0}, label));
  }

  const Place key_place_;
  const typename F::Bits query_;
};

}  // namespace g2g::cuda

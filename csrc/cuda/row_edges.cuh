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
  return times(place.item * p.heads + place.head, p.queries) + row;
}

__device__ inline Place key_place(const Problem& p, Place place) {
  return p.group == 1 ? place : place.at_head(place.head / p.group);
}

// A pair's row of the position tables.
__device__ inline int position_row(const Positions& positions, int row, int col) {
  return min(max(col - row, -positions.middle), positions.middle) + positions.middle;
}

// Adds that row of one of them, if it is given.
template <class F>
__device__ void add_position(Slice& sum, const Problem& p, const Rows& table, Place place, int row, int col) {
  if (F::kPositions && table.data) sum += F::read(table, place, position_row(p.positions, row, col));
}

// What the mask adds to a score: -inf where it hides the pair.
__device__ inline float mask_term(const Mask& mask, Place place, int row, int col) {
  if (!mask.data) return 0.f;
  const char* cell = mask.data + times(place.item, mask.item_stride) + times(place.head, mask.head_stride) +
                     times(row, mask.row_stride) + times(col, mask.col_stride);
  if (mask.dtype == DType::boolean) return __ldg(cell) ? 0.f : -INFINITY;
  if (mask.dtype == DType::float32) return __ldg(reinterpret_cast<const float*>(cell));
  const std::uint16_t bits = __ldg(reinterpret_cast<const std::uint16_t*>(cell));
  return mask.dtype == DType::float16 ? __half2float(__ushort_as_half(bits))
                                      : __uint_as_float(std::uint32_t{bits} << 16);
}

// The part that `merge` and `weigh` have in common.
template <class F>
class RowEdges {
 public:
  __device__ RowEdge edge_at(unsigned position) const { return RowEdge::at(p_.graph, position); }

  __device__ void prefetch(RowEdge edge) const {
    F::prefetch(p_.key, key_place_, edge.col);
    F::prefetch(p_.value, key_place_, edge.col);
  }

 protected:
  __device__ RowEdges(const Problem& p, const Line& line)
      : p_(p),
        line_(line),
        dropout_(p.dropout, line.place.item * p.heads + line.place.head, line.index),
        key_place_(key_place(p, line.place)) {
    F::prefetch(p.query, line.place, line.index);
  }

  struct Terms {
    float score;  // -inf if the edge is hidden, whatever its key holds
    Slice value;  // v[j] + rel_value[r] + positions.value[d]
  };

  // Backward must get the very bits of forward's score, or a large mask value would round them apart. So no
  // product is left for the compiler to fuse as it likes.
  __device__ Terms terms(RowEdge edge) const {
    const Tables& tables = p_.tables;
    const auto row_of = [&](const Table& table, int label) {
      return F::read_table(table, line_.place, label);
    };
    // The query comes from the cache for each edge: rows have few edges, and registers are scarce.
    const Slice query = F::read(p_.query, line_.place, line_.index);
    const Slice key = F::read(p_.key, key_place_, edge.col);
    const auto value = F::read_packed(p_.value, key_place_, edge.col);
    const float mask = mask_term(p_.mask, line_.place, line_.index, edge.col);

    float dot = add_dot(0.f, tables.gate.data ? query * row_of(tables.gate, edge.label) : query, key);
    if (tables.query.data) dot = add_dot(dot, row_of(tables.query, edge.label), key);
    if (tables.key.data) dot = add_dot(dot, query, row_of(tables.key, edge.label) - row_of(tables.key, 0));
    float bias = tables.bias.data ? bias_of(tables.bias, edge.label) : 0.f;
    if constexpr (F::kPositions) {
      const Positions& positions = p_.positions;
      const int row = position_row(positions, line_.index, edge.col);
      if (positions.key.data) dot = add_dot(dot, query, F::read(positions.key, line_.place, row));
      if (positions.query.data) dot = add_dot(dot, F::read(positions.query, line_.place, row), key);
      if (positions.bias.data) bias += bias_of(positions.bias, row);
    }
    const float score = fmaf(p_.scale, team_sum(dot, p_.query.width), bias) + mask;
    const bool is_hidden = mask == -INFINITY || (p_.is_causal && edge.col > line_.index);

    Terms terms{is_hidden ? -INFINITY : score, value.widened()};
    if (tables.value.data) terms.value += row_of(tables.value, edge.label);
    add_position<F>(terms.value, p_, p_.positions.value, line_.place, line_.index, edge.col);
    return terms;
  }

  __device__ float team_sum(float x, int width) const {
    return line_.teams.sum_within(line_.place.is_within(width) ? x : 0.f);
  }

  const Problem& p_;
  const Line line_;
  const RowDropout dropout_;

 private:
  __device__ float bias_of(const Table& table, int row) const {
    return __ldg(address_of<float>(table, line_.place.clamped(1), row));
  }

  const Place key_place_;
};

}  // namespace g2g::cuda

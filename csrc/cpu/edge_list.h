// Labels from an edge list: "holes and edges".
//
// Label 0 is folded into the query, so the patches see plain attention, with a hole of -inf under each edge.
// An edge, near or far, is computed here from its own table rows in O(D), and joins the same softmax.
// Label 0's remaining terms, scale * q . rel_key[0] + rel_bias[0], are constant along a row: they are
// subtracted from the row's edges rather than added to all of its other cells.
#pragma once

#include "cpu/positions.h"
#include "cpu/row_state.h"
#include "cpu/visibility.h"

namespace g2g::G2G_ISA {

class EdgeList {
  static constexpr Index kAhead = 4;  // rows

  const Problem& p_;
  const Span& span_;
  const Visibility& visibility_;
  Positions* const positions_;  // may be absent
  const Index key_size_, value_size_;
  const std::int32_t *const col_, *const label_;
  std::int32_t no_edges_[kSpan + 1] = {};
  const std::int32_t* row_start_ = no_edges_;
  std::int32_t next_hole_[kSpan];
  float best_edge_[kSpan];  // each row's highest edge score, before rel_bias[0] is subtracted
  Buffer weights_;  // per edge of the span: [0] its score, and later its weight; [1] the score's gradient
  Index capacity_ = 0;
  Buffer spare_;

  float* edge_weights() const { return weights_.data; }
  Index slot(Index edge) const { return edge - row_start_[0]; }

  const float* query_row(Index i) const {
    return float_row(p_.query, span_.item, span_.head, span_.first + i, spare_[0]);
  }
  const float* key_row(Index j) const { return float_row(p_.key, span_.item, span_.kv_head, j, spare_[1]); }
  const float* value_row(Index j) const {
    return float_row(p_.value, span_.item, span_.kv_head, j, spare_[2]);
  }

  // The key of an edge a little further on, whose rows are worth fetching now.
  Index upcoming_col(Index edge) const {
    return col_[std::min<Index>(edge + 2 * kAhead, row_start_[span_.count] - 1)];
  }

  G2G_INLINE void prefetch(const View& tensor, Index j) const {
    prefetch_row(tensor.at(span_.item, span_.kv_head, j), tensor.row_bytes());
  }

  G2G_INLINE void prefetch_query(Index i) const {
    if (i < span_.count)
      prefetch_row(p_.query.at(span_.item, span_.head, span_.first + i), p_.query.row_bytes());
  }

  static const float* row_of(Matrix table, Index label) { return table ? table[label] : nullptr; }

  G2G_INLINE float kept(float weight, Index i, Index j) const {
    return !p_.seed || span_.dropout.keeps(span_.row_keys[i], span_.dropout.column_key(j)) ? weight : 0.f;
  }

  // q * rel_gate[label] + rel_query[label]: what the key is multiplied by.
  G2G_INLINE static Floats fold(Floats q, const float* gate, const float* rel_query, Index d) {
    if (gate) q *= load(gate + d);
    return rel_query ? q + load(rel_query + d) : q;
  }

  void score_row(Index i, const float* q) {
    const HeadTables& t = span_.tables;
    const Index size = key_size_;
    float best = -kInfinity;
    for (Index edge = row_start_[i]; edge < row_start_[i + 1]; ++edge) {
      const Index j = col_[edge], label = label_[edge];
      prefetch(p_.key, upcoming_col(edge));
      float score = visibility_.edge_bias(span_.first + i, j);
      if (score != -kInfinity) {
        const float *k = key_row(j), *gate = row_of(t.gate, label), *rel_query = row_of(t.query, label);
        const float *rel_key = row_of(t.key, label), *plain_key = t.key.data;
        Floats with_key{}, with_table{};
        for (Index d = 0; d < size; d += kLanes) {
          with_key += fold(load(q + d), gate, rel_query, d) * load(k + d);
          if (rel_key) with_table += load(q + d) * (load(rel_key + d) - load(plain_key + d));
        }
        score += p_.scale * sum_lanes(with_key + with_table) + (t.bias ? *t.bias[label] : 0.f);
        if (positions_) score += positions_->edge_score(i, j, q, k);
      }
      edge_weights()[slot(edge)] = score;
      best = std::max(best, score);
    }
    best_edge_[i] = best;
  }

  // The row's best edge, on the scale of the patches' scores. rel_bias[0] is subtracted from this one alone:
  // a value such as -1e9, which confines attention to the edges, would round their differences away.
  float edge_top(Index i) const {
    const float plain_bias = span_.tables.bias ? *span_.tables.bias[0] : 0.f;
    return plain_bias == -kInfinity ? std::numeric_limits<float>::max() : best_edge_[i] - plain_bias;
  }

  // The gradients of one cell, or of all of a row's plain cells, given what they sum to: grad_folded for the
  // folded query is `factor * direction`, and grad_constant is for q . rel_key + rel_bias.
  G2G_INLINE void unfold(Index label, const float* q, float factor, const float* direction,
                         float grad_constant, const HeadTables& grads, const float* grad_q_so_far,
                         float* grad_q) const {
    const HeadTables& t = span_.tables;
    const float *gate = row_of(t.gate, label), *rel_key = row_of(t.key, label);
    float *grad_gate = grads.gate[label], *grad_rel_key = grads.key[label],
          *grad_rel_query = grads.query[label];
    const float grad_product = p_.scale * grad_constant;
    const Index size = key_size_;
    factor *= p_.scale;
    for (Index d = 0; d < size; d += kLanes) {
      const Floats grad_folded = factor * load(direction + d), query = load(q + d);
      Floats grad = gate ? grad_folded * load(gate + d) : grad_folded;
      if (rel_key) grad += grad_product * load(rel_key + d);
      store(grad_q + d, grad_q_so_far ? grad + load(grad_q_so_far + d) : grad);
      if (gate) add_to(grad_gate + d, grad_folded * query);
      if (rel_key) add_to(grad_rel_key + d, grad_product * query);
      if (grad_rel_query) add_to(grad_rel_query + d, grad_folded);
    }
    if (t.bias) *grads.bias[label] += grad_constant;
  }

  // Adds an edge's value gradients, and returns its weight's gradient before dropout.
  G2G_INLINE float differentiate_value(Index i, Index edge, float kept_weight, const float* grad_out,
                                       const SpanGradients& grads) const {
    const float *v = value_row(col_[edge]), *rel_value = row_of(span_.tables.value, label_[edge]);
    float *grad_v = grads.value[col_[edge]], *grad_rel_value = grads.tables.value[label_[edge]];
    const Index size = value_size_;
    Floats grad_weight{};
    for (Index d = 0; d < size; d += kLanes) {
      const Floats g = load(grad_out + d);
      grad_weight += g * (rel_value ? load(v + d) + load(rel_value + d) : load(v + d));
      add_to(grad_v + d, kept_weight * g);
      if (rel_value) add_to(grad_rel_value + d, kept_weight * g);
    }
    const float of_position =
        positions_ ? positions_->differentiate_edge_value(i, col_[edge], kept_weight, grad_out, grads) : 0;
    return sum_lanes(grad_weight) + of_position;
  }

  // Turns the edges' scores into exp(score - top).
  void exponentiate(const float* top) {
    float* weights = edge_weights();
    for (Index i = 0; i < span_.count; ++i) {
      const float best = best_edge_[i] == -kInfinity ? 0.f : best_edge_[i], gap = edge_top(i) - top[i];
      for (Index edge = row_start_[i]; edge < row_start_[i + 1]; ++edge)
        weights[slot(edge)] = (weights[slot(edge)] - best) + gap;
    }
    for (Index e = 0; e < slot(row_start_[span_.count]); e += kLanes)
      store(weights + e, exp(load(weights + e)));
  }

 public:
  EdgeList(const Problem& p, const Span& span, const Visibility& visibility, Positions* positions,
           bool /* for_backward */)
      : p_(p),
        span_(span),
        visibility_(visibility),
        positions_(positions),
        key_size_(p.key_size()),
        value_size_(p.value_size()),
        col_(p.edge_col.at<std::int32_t>(0, 0, 0)),
        label_(p.edge_label.at<std::int32_t>(0, 0, 0)),
        spare_(4, std::max(key_size_, value_size_)) {}

  // ---- Both directions ----

  // Fills `queries` with the scaled, folded queries, and scores the span's edges.
  template <class Queries>
  void begin_span(Queries& queries) {
    if (p_.row_start) {
      const bool is_shared = p_.row_start.size[3] == p_.queries() + 1;
      row_start_ =
          p_.row_start.at<std::int32_t>(0, 0, 0, (is_shared ? 0 : span_.item * p_.queries()) + span_.first);
    }
    const Index edges = slot(row_start_[span_.count]), size = key_size_;
    if (edges > capacity_) weights_ = Buffer(2, capacity_ = 2 * edges);
    if (edges > 0) store(edge_weights() + (edges - 1) / kLanes * kLanes, Floats{});
    const float *gate = span_.tables.gate.data, *rel_query = span_.tables.query.data, scale = p_.scale;
    for (Index i = 0; i < span_.count; ++i) {
      prefetch_query(i + kAhead);
      const float* q = query_row(i);
      float* folded = queries.rows[i];
      for (Index d = 0; d < size; d += kLanes)
        store(folded + d, scale * fold(load(q + d), gate, rel_query, d));
      next_hole_[i] = row_start_[i];
      score_row(i, q);
    }
    if (!p_.edges_only) queries.make_columns(span_);
  }

  void begin_tile(Range, Matrix) {}

  // A block's patches come in the order of their keys, as each row's edges do.
  void adjust_scores(const Patch& patch, Matrix scores) {
    for (Index i = patch.rows.start; i < patch.rows.stop; ++i)
      for (std::int32_t& edge = next_hole_[i]; edge < row_start_[i + 1] && col_[edge] < patch.keys.stop;
           ++edge)
        if (col_[edge] >= patch.keys.start)
          scores[col_[edge] - patch.keys.start][i - patch.rows.start] = -kInfinity;
  }

  // ---- Forward ----

  void begin_forward(ForwardRows& rows) const {
    for (Index i = 0; i < span_.count; ++i) rows.top[i] = std::max(rows.top[i], edge_top(i));
  }

  void collect_weights(const Patch&, Matrix, const float*) {}

  // Adds label 0's value row and the edges to the unnormalised sums.
  void finish_forward(ForwardRows& rows, Matrix sums) {
    exponentiate(rows.top);
    const Matrix table = span_.tables.value;
    const Index size = value_size_;
    for (Index i = 0; i < span_.count; ++i) {
      float* sum = sums[i];
      if (table) add_scaled(sum, rows.kept[i], table[0], size);
      for (Index edge = row_start_[i]; edge < row_start_[i + 1]; ++edge) {
        prefetch(p_.value, upcoming_col(edge));
        rows.total[i] += edge_weights()[slot(edge)];
        const float weight = kept(edge_weights()[slot(edge)], i, col_[edge]);
        if (weight == 0) continue;
        const float *v = value_row(col_[edge]), *rel_value = row_of(table, label_[edge]);
        for (Index d = 0; d < size; d += kLanes)
          add_to(sum + d, weight * (rel_value ? load(v + d) + load(rel_value + d) : load(v + d)));
        if (positions_) positions_->add_edge_value(i, col_[edge], weight, sum);
      }
    }
  }

  // ---- Backward ----

  template <class GradOuts>
  void begin_backward(BackwardRows& rows, const GradOuts& grad_outs) const {
    if (const Matrix table = span_.tables.value)
      for (Index i = 0; i < span_.count; ++i)
        rows.plain_grad_weight[i] = dot(grad_outs.rows[i], table[0], value_size_);
  }

  void adjust_grad_weights(const Patch&, Matrix) {}
  void collect_gradients(const Patch&, Matrix, Matrix) {}
  void finish_tile(Range, Matrix, const SpanGradients&) {}

  // Turns grads.query from the folded queries' gradient into the queries', and adds the edges' gradients.
  void finish_backward(BackwardRows& rows, Matrix folded, Matrix grad_outs, const SpanGradients& grads) {
    exponentiate(rows.top);
    const HeadTables& t = span_.tables;
    const Index size = key_size_;
    float *weights = weights_[0], *grad_scores = weights_[1];
    for (Index i = 0; i < span_.count; ++i) {
      prefetch_query(i + kAhead);
      if (rows.inverse[i] == 0) continue;
      const bool has_plain_cells = rows.grad_score[i] != 0 || rows.kept[i] != 0;
      float excess = rows.grad_score[i];
      for (Index edge = row_start_[i]; edge < row_start_[i + 1]; ++edge) {
        const Index upcoming = upcoming_col(edge);
        prefetch(p_.key, upcoming), prefetch(p_.value, upcoming);
        prefetch_row(grads.key[upcoming], 4 * size), prefetch_row(grads.value[upcoming], 4 * value_size_);
        const float weight = weights[slot(edge)] *= rows.inverse[i];
        if (weight == 0) continue;
        const float kept_weight = kept(weight, i, col_[edge]) * p_.keep_scale;
        excess += grad_scores[slot(edge)] =
            kept_weight * differentiate_value(i, edge, kept_weight, grad_outs[i], grads) -
            weight * rows.mean_grad_weight[i];
      }

      rows.grad_score[i] = excess;

      const float* q = query_row(i);
      float *edges_grad_q = nullptr, edges_grad_score = 0;
      for (Index edge = row_start_[i]; edge < row_start_[i + 1]; ++edge) {
        if (weights[slot(edge)] == 0) continue;
        const Index j = col_[edge], label = label_[edge];
        const float grad_score = grad_scores[slot(edge)] - weights[slot(edge)] * excess,
                    step = p_.scale * grad_score;
        const float *gate = row_of(t.gate, label), *rel_query = row_of(t.query, label);
        float* grad_k = grads.key[j];
        for (Index d = 0; d < size; d += kLanes)
          add_to(grad_k + d, step * fold(load(q + d), gate, rel_query, d));
        const float* k = key_row(j);
        unfold(label, q, grad_score, k, grad_score, grads.tables, edges_grad_q, spare_[3]);
        if (positions_) positions_->differentiate_edge_score(i, j, q, k, grad_score, spare_[3], grads);
        if (grads.mask) grads.mask[span_.first + i][j] += grad_score;
        edges_grad_q = spare_[3], edges_grad_score += grad_score;
      }

      if (const Index j = rows.dominant_key[i]; j >= 0) {
        const float correction = rows.dominant_correction(i);
        add_scaled(grads.query[i], correction, key_row(j), size);
        add_scaled(grads.key[j], correction, folded[i], size);
      }
      // The plain cells' score gradients are what the edges' leave of 0, and exactly 0 if there are none.
      const float plain_grad_score = has_plain_cells ? -edges_grad_score : 0;
      unfold(0, q, 1, grads.query[i], plain_grad_score, grads.tables, edges_grad_q, grads.query[i]);
      if (t.value) add_scaled(grads.tables.value[0], rows.kept[i], grad_outs[i], value_size_);
    }
  }
};

}  // namespace g2g::G2G_ISA

// Labels from an edge list: "holes and edges".
//
// Label 0 is folded into the query, so the patches see plain attention, with a hole of -inf under each edge.
// An edge, near or far, is computed here from its own table rows in O(D), and joins the same softmax.
// Label 0's remaining terms, scale * q . rel_key[0] + rel_bias[0], are constant along a row: they are
// subtracted from the row's edges rather than added to all of its other cells.
//
// Each step is one loop over the edges of a group of rows. A loop for each row would end after one to three
// of a tree's edges, where the processor cannot foresee it.
#pragma once

#include <vector>

#include "cpu/positions.h"
#include "cpu/row_state.h"

namespace g2g::G2G_ISA {

class EdgeList {
  static constexpr Index kGroup = 16;  // rows, which stay in the first cache from step to step
  static constexpr Index kRowsAhead = 4, kEdgesAhead = 8;
  static constexpr int kRowsPerQuery = 2;  // of the lookahead, which short spans' products leave unfinished

  const Problem& p_;
  const Span& span_;
  const Visibility& visibility_;
  const KeyRows& key_rows_;
  Lookahead& lookahead_;
  Positions* const positions_;  // may be absent
  const Index key_size_, value_size_;

  // Stand-ins for the key, query and value tables that are not given: zeros, and gradients that nobody reads.
  Buffer zeros_, unread_;
  HeadTables tables_;

  // Per row:
  std::int32_t first_edge_[kSpan + 1] = {};  // Edges are numbered within the span.
  std::int32_t next_hole_[kSpan];
  float best_edge_[kSpan];  // the highest edge score, before rel_bias[0] is subtracted
  Buffer queries_;          // as given

  // Per edge:
  const std::int32_t *col_ = nullptr, *label_ = nullptr;
  std::vector<std::int32_t> row_;
  std::vector<float> weights_;  // at first the scores
  std::vector<float> grad_scores_;

  Index count() const { return first_edge_[span_.count]; }
  Range edges_of(Range rows) const { return {first_edge_[rows.start], first_edge_[rows.stop]}; }

  template <class Visit>
  G2G_INLINE void for_each_group(Visit visit) const {
    for (Index i = 0; i < span_.count; i += kGroup) visit(Range{i, std::min(i + kGroup, span_.count)});
  }

  static HeadTables filled(HeadTables t, Matrix stand_ins) {
    if (!t.key) t.key = {stand_ins[0], 0};
    if (!t.query) t.query = {stand_ins[1], 0};
    if (!t.value) t.value = {stand_ins[2], 0};
    return t;
  }

  void list_edges() {
    if (!p_.row_start) return;
    const std::int32_t* start = p_.edges_from(span_.item, span_.first);
    for (Index i = 0; i <= span_.count; ++i) first_edge_[i] = start[i] - start[0];
    col_ = p_.edge_col.at<std::int32_t>(0, 0, 0) + start[0];
    label_ = p_.edge_label.at<std::int32_t>(0, 0, 0) + start[0];
    if (const std::size_t room = count() + kLanes; room > row_.size())
      row_.resize(room), weights_.resize(room), grad_scores_.resize(room);
    for (std::int32_t i = 0; i < span_.count; ++i)  // The following rows overwrite what is stored too far.
      for (Index e = first_edge_[i]; e < first_edge_[i + 1]; e += kLanes) store(&row_[e], Ints{} + i);
    std::copy_n(first_edge_, span_.count, next_hole_);
  }

  // The key of an edge a little further on, if its rows are far away and worth fetching now, or else -1.
  G2G_INLINE Index key_to_fetch(Index e) const {
    const Index j = col_[std::min(e + kEdgesAhead, count() - 1)];
    return key_rows_.holds(j) ? -1 : j;
  }

  G2G_INLINE float kept(float weight, Index i, Index j) const {
    return !p_.seed || span_.dropout.keeps(span_.row_keys[i], span_.dropout.column_key(j)) ? weight : 0.f;
  }

  // q * rel_gate[label] + rel_query[label]: what the key is multiplied by.
  template <bool Gated>
  G2G_INLINE static Floats fold(const float* q, const float* gate, const float* rel_query, Index d) {
    return (Gated ? load(q + d) * load(gate + d) : load(q + d)) + load(rel_query + d);
  }

  template <bool Gated>
  void read_queries(Range rows, Matrix folded) {
    const float *gate = tables_.gate[0], *rel_query = tables_.query[0], scale = p_.scale;
    const TensorRows given = span_.rows_in(p_.query);
    for (Index i = rows.start; i < rows.stop; ++i) {
      if (i + kRowsAhead < span_.count) given.prefetch(i + kRowsAhead);
      lookahead_.step(kRowsPerQuery);
      float *q = queries_[i], *to = folded[i];
      given.read(i, q);
      for_each_vector(key_size_, [=](Index d) G2G_INLINE_LAMBDA {
        store(to + d, scale * fold<Gated>(q, gate, rel_query, d));
      });
      best_edge_[i] = -kInfinity;
    }
  }

  template <bool Gated>
  void score(Range edges) {
    const HeadTables t = tables_;
    for (Index e = edges.start; e < edges.stop; ++e) {
      if (const Index far = key_to_fetch(e); far >= 0) key_rows_.prefetch_key(far);
      const Index i = row_[e], j = col_[e], label = label_[e];
      float score = visibility_.edge_bias(span_.first + i, j);
      if (score != -kInfinity) {
        const float *q = queries_[i], *k = key_rows_.key(j);
        const float *gate = t.gate[label], *rel_query = t.query[label], *rel_key = t.key[label];
        Floats with_key{}, with_table{};
        for_each_vector(key_size_, [&](Index d) G2G_INLINE_LAMBDA {
          with_key += fold<Gated>(q, gate, rel_query, d) * load(k + d);
          with_table += load(q + d) * (load(rel_key + d) - load(t.key[0] + d));
        });
        score += p_.scale * sum_lanes(with_key + with_table) + (t.bias ? *t.bias[label] : 0.f);
        if (positions_) score += positions_->edge_score(i, j, q, k);
      }
      weights_[e] = score;
      best_edge_[i] = std::max(best_edge_[i], score);
    }
  }

  // The row's best edge, on the scale of the patches' scores. rel_bias[0] is subtracted from this one alone:
  // a value such as -1e9, which confines attention to the edges, would round their differences away.
  float edge_top(Index i) const {
    const float plain_bias = tables_.bias ? *tables_.bias[0] : 0.f;
    return plain_bias == -kInfinity ? std::numeric_limits<float>::max() : best_edge_[i] - plain_bias;
  }

  // Turns the edges' scores into exp(score - top).
  void exponentiate(const float* top) {
    float* weights = weights_.data();
    const Index edges = count();
    for (Index e = 0; e < edges; ++e) {
      const Index i = row_[e];
      const float best = best_edge_[i] == -kInfinity ? 0.f : best_edge_[i];
      weights[e] = (weights[e] - best) + (edge_top(i) - top[i]);
    }
    for (Index e = 0; e < edges; e += kLanes) store(weights + e, exp(load(weights + e)));
  }

  void add_values(Range edges, ForwardRows& state, Matrix sums) const {
    for (Index e = edges.start; e < edges.stop; ++e) {
      if (const Index far = key_to_fetch(e); far >= 0) key_rows_.prefetch_value(far);
      const Index i = row_[e], j = col_[e];
      state.total[i] += weights_[e];
      const float weight = kept(weights_[e], i, j);
      if (weight == 0) continue;
      const float *v = key_rows_.value(j), *rel_value = tables_.value[label_[e]];
      float* sum = sums[i];
      for_each_vector(value_size_, [=](Index d) G2G_INLINE_LAMBDA {
        add_to(sum + d, weight * (load(v + d) + load(rel_value + d)));
      });
      if (positions_) positions_->add_edge_value(i, j, weight, sum);
    }
  }

  // Adds the edges' value gradients, and finds their scores' gradients, which still carry the row's excess.
  void differentiate_values(Range edges, BackwardRows& state, Matrix grad_outs, const SpanGradients& grads) {
    for (Index e = edges.start; e < edges.stop; ++e) {
      if (const Index far = key_to_fetch(e); far >= 0)
        key_rows_.prefetch_value(far), prefetch_row(grads.value[far], 4 * value_size_);
      const Index i = row_[e], j = col_[e], label = label_[e];
      const float weight = weights_[e] *= state.inverse[i];
      if (weight == 0) continue;
      const float kept_weight = kept(weight, i, j) * p_.keep_scale;
      const float *grad_out = grad_outs[i], *v = key_rows_.value(j), *rel_value = tables_.value[label];
      float *grad_v = grads.value[j], *grad_rel_value = grads.tables.value[label];
      Floats products{};
      for_each_vector(value_size_, [&](Index d) G2G_INLINE_LAMBDA {
        const Floats g = load(grad_out + d);
        products += g * (load(v + d) + load(rel_value + d));
        add_to(grad_v + d, kept_weight * g), add_to(grad_rel_value + d, kept_weight * g);
      });
      float grad_weight = sum_lanes(products);
      if (positions_) grad_weight += positions_->differentiate_edge_value(i, j, kept_weight, grad_out, grads);
      grad_scores_[e] = kept_weight * grad_weight - weight * state.mean_grad_weight[i];
      state.grad_score[i] += grad_scores_[e];
    }
  }

  // Turns row i of grads.query from the folded query's gradient into the query's, and adds to label 0's.
  // `grad_score` is the sum over the row's plain cells.
  template <bool Gated>
  G2G_INLINE void unfold(Index i, float grad_score, const SpanGradients& grads) const {
    const float *q = queries_[i], *gate = tables_.gate[0], *rel_key = tables_.key[0];
    const HeadTables& sums = grads.tables;
    float *grad_q = grads.query[i], *grad_gate = sums.gate[0];
    float *grad_rel_key = sums.key[0], *grad_rel_query = sums.query[0];
    const float scale = p_.scale, step = scale * grad_score;
    for_each_vector(key_size_, [=](Index d) G2G_INLINE_LAMBDA {
      const Floats query = load(q + d), grad_folded = scale * load(grad_q + d);
      store(grad_q + d, (Gated ? grad_folded * load(gate + d) : grad_folded) + step * load(rel_key + d));
      add_to(grad_rel_key + d, step * query);
      add_to(grad_rel_query + d, grad_folded);
      if (Gated) add_to(grad_gate + d, grad_folded * query);
    });
    if (sums.bias) *sums.bias[0] += grad_score;
  }

  template <bool Gated>
  void differentiate_scores(Range edges, const SpanGradients& grads) const {
    const HeadTables &t = tables_, &sums = grads.tables;
    for (Index e = edges.start; e < edges.stop; ++e) {
      if (const Index far = key_to_fetch(e); far >= 0)
        key_rows_.prefetch_key(far), prefetch_row(grads.key[far], 4 * key_size_);
      if (weights_[e] == 0) continue;
      const Index i = row_[e], j = col_[e], label = label_[e];
      const float grad_score = grad_scores_[e], step = p_.scale * grad_score;
      const float *q = queries_[i], *k = key_rows_.key(j);
      const float *gate = t.gate[label], *rel_query = t.query[label], *rel_key = t.key[label];
      float *grad_q = grads.query[i], *grad_k = grads.key[j];
      float *grad_gate = sums.gate[label], *grad_rel_query = sums.query[label],
            *grad_rel_key = sums.key[label];
      for_each_vector(key_size_, [=](Index d) G2G_INLINE_LAMBDA {
        const Floats query = load(q + d), key = load(k + d), folded = fold<Gated>(q, gate, rel_query, d);
        add_to(grad_q + d, step * ((Gated ? key * load(gate + d) : key) + load(rel_key + d)));
        add_to(grad_k + d, step * folded);
        add_to(grad_rel_key + d, step * query);
        add_to(grad_rel_query + d, step * key);
        if (Gated) add_to(grad_gate + d, step * key * query);
      });
      if (sums.bias) *sums.bias[label] += grad_score;
      if (positions_) positions_->differentiate_edge_score(i, j, q, k, grad_score, grad_q, grads);
      if (grads.mask) grads.mask[span_.first + i][j] += grad_score;
    }
  }

  template <bool Gated>
  void differentiate(Range rows, BackwardRows& state, Matrix folded, Matrix grad_outs,
                     const SpanGradients& grads) {
    const Range edges = edges_of(rows);
    bool has_plain_cells[kGroup];
    for (Index i = rows.start; i < rows.stop; ++i)
      has_plain_cells[i - rows.start] = state.kept[i] != 0 || state.grad_score[i] != 0;
    differentiate_values(edges, state, grad_outs, grads);

    float edges_grad_score[kGroup] = {};
    for (Index e = edges.start; e < edges.stop; ++e) {
      if (weights_[e] == 0) continue;
      grad_scores_[e] -= weights_[e] * state.grad_score[row_[e]];
      edges_grad_score[row_[e] - rows.start] += grad_scores_[e];
    }

    for (Index i = rows.start; i < rows.stop; ++i) {
      lookahead_.step(kRowsPerQuery);
      if (state.inverse[i] == 0) continue;
      if (const Index j = state.dominant_key[i]; j >= 0) {
        const float correction = state.dominant_correction(i);
        add_scaled(grads.query[i], correction, key_rows_.key(j), key_size_);
        add_scaled(grads.key[j], correction, folded[i], key_size_);
      }
      // The plain cells' score gradients are what the edges' leave of 0, and exactly 0 if there are none.
      unfold<Gated>(i, has_plain_cells[i - rows.start] ? -edges_grad_score[i - rows.start] : 0, grads);
      if (span_.tables.value) add_scaled(grads.tables.value[0], state.kept[i], grad_outs[i], value_size_);
    }
    differentiate_scores<Gated>(edges, grads);
  }

 public:
  EdgeList(Context& context, Positions* positions)
      : p_(context.p),
        span_(context.span),
        visibility_(context.visibility),
        key_rows_(context.key_rows),
        lookahead_(context.lookahead),
        positions_(positions),
        key_size_(p_.key_size()),
        value_size_(p_.value_size()),
        zeros_(3, std::max(key_size_, value_size_)),
        unread_(3, std::max(key_size_, value_size_)),
        queries_(context.capacity.span, key_size_) {
    clear(zeros_, 3, zeros_.stride), clear(unread_, 3, unread_.stride);
  }

  // ---- Both directions ----

  // Fills `queries` with the scaled, folded queries, and scores the span's edges.
  template <class Queries>
  void begin_span(Queries& queries) {
    tables_ = filled(span_.tables, zeros_);
    list_edges();
    for_each_group([&](Range rows) {
      tables_.gate ? read_queries<true>(rows, queries.rows) : read_queries<false>(rows, queries.rows);
      tables_.gate ? score<true>(edges_of(rows)) : score<false>(edges_of(rows));
    });
    if (!p_.edges_only) queries.make_columns(span_);
  }

  void begin_tile(Range, Matrix) {}

  // A block's patches come in the order of their keys, as each row's edges do.
  void adjust_scores(const Patch& patch, Matrix scores) {
    const Range rows = patch.rows, keys = patch.keys;
    const auto make_hole = [=](Index i, Index j) {
      if (keys.start <= j && j < keys.stop) scores[j - keys.start][i - rows.start] = -kInfinity;
    };
    if (const Range edges = edges_of(rows); edges.empty() || visibility_.keys().size() <= kTile) {
      for (Index e = edges.start; e < edges.stop; ++e) make_hole(row_[e], col_[e]);
      return;
    }
    for (Index i = rows.start; i < rows.stop; ++i)
      for (std::int32_t& e = next_hole_[i]; e < first_edge_[i + 1] && col_[e] < keys.stop; ++e)
        make_hole(i, col_[e]);
  }

  // ---- Forward ----

  void begin_forward(ForwardRows& state) const {
    for (Index i = 0; i < span_.count; ++i) state.top[i] = std::max(state.top[i], edge_top(i));
  }

  void collect_weights(const Patch&, Matrix, const float*) {}

  // Adds label 0's value row and the edges to the unnormalised sums.
  void finish_forward(ForwardRows& state, Matrix sums) {
    exponentiate(state.top);
    for_each_group([&](Range rows) {
      for (Index i = rows.start; i < rows.stop; ++i) {
        lookahead_.step(kRowsPerQuery);
        if (span_.tables.value) add_scaled(sums[i], state.kept[i], tables_.value[0], value_size_);
      }
      add_values(edges_of(rows), state, sums);
    });
  }

  // ---- Backward ----

  template <class GradOuts>
  void begin_backward(BackwardRows& state, const GradOuts& grad_outs) const {
    for (Index i = 0; span_.tables.value && i < span_.count; ++i)
      state.plain_grad_weight[i] = dot(grad_outs.rows[i], tables_.value[0], value_size_);
  }

  void adjust_grad_weights(const Patch&, Matrix) {}
  void collect_gradients(const Patch&, Matrix, Matrix) {}
  void finish_tile(Range, Matrix, const SpanGradients&) {}

  // Turns grads.query from the folded queries' gradient into the queries', and adds the edges' gradients.
  void finish_backward(BackwardRows& state, Matrix folded, Matrix grad_outs, SpanGradients grads) {
    exponentiate(state.top);
    grads.tables = filled(grads.tables, unread_);
    for_each_group([&](Range rows) {
      tables_.gate ? differentiate<true>(rows, state, folded, grad_outs, grads)
                   : differentiate<false>(rows, state, folded, grad_outs, grads);
    });
  }
};

}  // namespace g2g::G2G_ISA

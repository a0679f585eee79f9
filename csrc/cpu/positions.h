// Relative positions. Their terms add to a graph's, in the same steps.
//
// Each query and each key is multiplied once by the table rows of the runs that it meets. The products lie
// [run][query] and [run][key], so a diagonal of a patch, which has one run, reads one vector from each. In
// the other direction, diagonals are summed per run and then multiplied. A patch within one run needs no
// diagonals.
#pragma once

#include "cpu/context.h"
#include "cpu/diagonals.h"
#include "cpu/row_state.h"

namespace g2g::G2G_ISA {

class Positions {
  // A matrix with a row for each run from `first` on.
  struct ByRun {
    Matrix rows;
    Index first = 0;

    explicit operator bool() const { return bool(rows); }
    float* operator[](Index run) const { return rows[run - first]; }
    Matrix from(Index run) const { return rows.from_row(run - first); }
  };

  const Problem& p_;
  const Span& span_;
  const KeyRows& key_rows_;
  const Index key_size_, value_size_;
  const bool has_query_side_, has_key_side_, has_values_, for_backward_;
  Index block_capacity_;
  SpanVectors<false> queries_;  // scaled
  Matrix grad_out_columns_[kBlocks];

  // Per block, [run][query], for the runs that the block has met so far:
  Range met_[kBlocks];
  Buffer query_scores_;  // scale * q . key + bias
  Buffer weight_sums_;   // after dropout
  Buffer grad_weights_;  // grad_out . value
  Buffer grad_query_scores_;
  alignas(64) float edges_grad_score_[kSpan];
  // Per tile, [run][key], with a vector to spare on either side for the ends of diagonals:
  Range tile_runs_;
  Buffer key_scores_;  // query . k
  Buffer grad_key_scores_;
  Buffer key_columns_, spare_;

  ByRun of_block(const Buffer& buffer, Index block) const {
    return {buffer ? buffer.from_row(block * block_capacity_) : Matrix{}, met_[block].start};
  }

  ByRun of_tile(const Buffer& buffer, Index in_tile = 0) const {
    return {buffer ? buffer.from_column(kLanes + in_tile) : Matrix{}, tile_runs_.start};
  }

  Index run_of(Index row, Index key) const { return *p_.runs.at(key - span_.first - row); }

  Range runs_of(Range rows, Range keys) const {
    return {run_of(whole_vectors(rows.stop) - 1, keys.start), run_of(rows.start, keys.stop - 1) + 1};
  }

  // A block's patches come in the order of their keys, so its runs only grow at the far end.
  void meet(const Patch& patch) {
    const HeadTables& t = span_.positions;
    const Range runs = runs_of(patch.rows, patch.keys);
    Range& met = met_[patch.block];
    if (met.empty()) met = {runs.start, runs.start};
    const Index first = std::exchange(met.stop, runs.stop), count = runs.stop - first,
                width = patch.rows.size();
    if (count == 0) return;
    const auto fresh = [&](const Buffer& buffer) { return of_block(buffer, patch.block).from(first); };

    const Matrix scores = fresh(query_scores_);
    for (Index r = 0; (t.bias || !t.key) && r < count; ++r)
      fill_row(scores[r], width, t.bias ? *t.bias[first + r] : 0);
    if (t.key)
      multiply<false, kPlain>(t.key.from_row(first), queries_.columns(patch.block), count, width, key_size_,
                              t.bias ? onto(scores) : into(scores));
    if (!for_backward_) return;
    clear(fresh(weight_sums_), count, width), clear(fresh(grad_query_scores_), count, width);
    if (has_values_)
      multiply<false, kPlain>(t.value.from_row(first), grad_out_columns_[patch.block], count, width,
                              value_size_, into(fresh(grad_weights_)));
  }

  // cells[j][i] += by_query[run][i] + scale * by_key[run][j], where by_key may be absent.
  [[gnu::noinline]] void look_up(const Patch& patch, ByRun by_query, ByRun by_key, Matrix cells) const {
    const Index keys = patch.keys.size(), width = patch.rows.size();
    const Range runs = runs_of(patch.rows, patch.keys);
    const float scale = p_.scale;
    if (runs.size() == 1) {
      for (Index j = 0; j < keys; ++j) {
        const float of_key = by_key ? scale * by_key[runs.start][j] : 0;
        for (Index i = 0; i < width; i += kLanes)
          add_to(cells[j] + i, load(by_query[runs.start] + i) + of_key);
      }
      return;
    }
    for (Index i = 0; i < width; i += kLanes) {
      const std::int32_t* run = p_.runs.at(patch.keys.start - span_.first - patch.rows.start - i);
      add_diagonals(cells.from_column(i), keys, [=](Index j) G2G_INLINE_LAMBDA {
        const Floats of_query = load(by_query[run[j]] + i);
        return by_key ? of_query + scale * load(by_key[run[j]] + j) : of_query;
      });
    }
  }

  // The transpose of look_up.
  [[gnu::noinline]] void sum_by_run(const Patch& patch, Matrix cells, ByRun by_query, ByRun by_key) const {
    const Index keys = patch.keys.size(), width = patch.rows.size();
    const Range runs = runs_of(patch.rows, patch.keys);
    const float scale = p_.scale;
    if (runs.size() == 1) {
      add_rows(by_query[runs.start], cells, keys, width);
      for (Index j = 0; by_key && j < keys; ++j) by_key[runs.start][j] += scale * sum_row(cells[j], width);
      return;
    }
    for (Index i = 0; i < width; i += kLanes) {
      const std::int32_t* run = p_.runs.at(patch.keys.start - span_.first - patch.rows.start - i);
      for_each_diagonal(cells.from_column(i), keys, [=](Index j, Floats diagonal) G2G_INLINE_LAMBDA {
        const Index own = run[j];
        add_to(by_query[own] + i, diagonal);
        if (by_key) add_to(by_key[own] + j, scale * diagonal);
      });
    }
  }

  // The gradients of scale * query[run] . k, for one pair.
  void differentiate_key_side(Index run, Index j, const float* k, float grad_score,
                              const SpanGradients& grads) const {
    add_scaled(grads.key[j], p_.scale * grad_score, span_.positions.query[run], key_size_);
    add_scaled(grads.positions.query[run], p_.scale * grad_score, k, key_size_);
  }

  void finish_query_side(Index block, const SpanGradients& grads) {
    const HeadTables& t = span_.positions;
    const Range rows = span_.rows_of(block), runs = met_[block];
    const Matrix grad_scores = of_block(grad_query_scores_, block).rows;
    remove_excess(grad_scores, of_block(weight_sums_, block).rows, runs.size(), rows.size(),
                  edges_grad_score_ + rows.start);
    for (Index r = 0; t.bias && r < runs.size(); ++r)
      *grads.positions.bias[runs.start + r] += sum_row(grad_scores[r], rows.size());
    if (!t.key) return;
    multiply<false, kPlain>(grad_scores, queries_.rows.from_row(rows.start), runs.size(), key_size_,
                            rows.size(), onto(grads.positions.key.from_row(runs.start)));
    multiply<false, kTransposed>(grad_scores, t.key.from_row(runs.start), rows.size(), key_size_, runs.size(),
                                 into(spare_));
    for (Index i = 0; i < rows.size(); ++i)
      add_scaled(grads.query[rows.start + i], p_.scale, spare_[i], key_size_);
  }

 public:
  explicit Positions(const Context& context)
      : p_(context.p),
        span_(context.span),
        key_rows_(context.key_rows),
        key_size_(p_.key_size()),
        value_size_(p_.value_size()),
        has_query_side_(p_.position_tables[kKey] || p_.position_tables[kBias]),
        has_key_side_(p_.position_tables[kQuery]),
        has_values_(p_.position_tables[kValue]),
        for_backward_(context.for_backward),
        block_capacity_(std::min(p_.runs.count(), p_.keys() + kBlock)),
        queries_(context.capacity, key_size_),
        key_columns_(whole_vectors(key_size_), context.capacity.tile),
        spare_(kBlock, key_size_) {
    const Capacity& capacity = context.capacity;
    const auto per_block = [&](bool needed) {
      return Buffer(needed ? capacity.blocks * block_capacity_ : 0, std::min(kBlock, capacity.span));
    };
    const auto per_tile = [&](bool needed) {
      return Buffer(needed ? std::min(p_.runs.count(), kSpan + kTile) : 0, capacity.tile + 2 * kLanes);
    };
    query_scores_ = per_block(true), grad_query_scores_ = per_block(for_backward_);
    weight_sums_ = per_block(has_values_ || for_backward_),
    grad_weights_ = per_block(has_values_ && for_backward_);
    key_scores_ = per_tile(has_key_side_), grad_key_scores_ = per_tile(has_key_side_ && for_backward_);
  }

  // ---- Both directions ----

  void begin_span() {
    std::fill_n(met_, kBlocks, Range{0, 0});
    if (!span_.positions.key) return;
    queries_.read(p_.query, span_, p_.scale);
    queries_.make_columns(span_);
  }

  // `rows` are those of the tile's patches.
  void begin_tile(Range tile, Range rows, Matrix keys) {
    if (!has_key_side_) return;
    tile_runs_ = rows.empty() ? Range{0, 0} : runs_of(rows, tile);
    transpose(keys, tile.size(), key_size_, key_columns_);
    multiply<false, kPlain>(span_.positions.query.from_row(tile_runs_.start), key_columns_, tile_runs_.size(),
                            tile.size(), key_size_, into(of_tile(key_scores_).rows));
    if (for_backward_) clear(grad_key_scores_, tile_runs_.size(), tile.size() + 2 * kLanes);
  }

  void adjust_scores(const Patch& patch, Matrix scores) {
    meet(patch);
    if (has_query_side_ || has_key_side_)
      look_up(patch, of_block(query_scores_, patch.block), of_tile(key_scores_, patch.in_tile), scores);
  }

  // An edge is computed from its own table rows, in O(D).
  float edge_score(Index i, Index j, const float* q, const float* k) const {
    const HeadTables& t = span_.positions;
    const Index run = run_of(i, j);
    const float products =
        (t.key ? dot(q, t.key[run], key_size_) : 0) + (t.query ? dot(k, t.query[run], key_size_) : 0);
    return p_.scale * products + (t.bias ? *t.bias[run] : 0);
  }

  // ---- Forward ----

  // `sums` must already be on the scale of these weights.
  void add_values(const Patch& patch, Matrix weights, Matrix sums) {
    if (!has_values_) return;
    const Range runs = runs_of(patch.rows, patch.keys);
    clear(weight_sums_, runs.size(), patch.rows.size());
    sum_by_run(patch, weights, {weight_sums_, runs.start}, {});
    multiply<false, kTransposed>(weight_sums_, span_.positions.value.from_row(runs.start), patch.rows.size(),
                                 value_size_, runs.size(), onto(sums.from_row(patch.rows.start)));
  }

  void add_edge_value(Index i, Index j, float weight, float* sum) const {
    if (has_values_) add_scaled(sum, weight, span_.positions.value[run_of(i, j)], value_size_);
  }

  // ---- Backward ----

  template <class GradOuts>
  void begin_backward(const BackwardRows& rows, const GradOuts& grad_outs) {
    fill_row(edges_grad_score_, span_.count, 0);
    for (Index block = 0; block < span_.blocks(); ++block)
      grad_out_columns_[block] = grad_outs.columns(block);
    for (Index i = 0; span_.positions.key && i < span_.count; ++i)
      if (rows.inverse[i] == 0) fill_row(queries_.rows[i], key_size_, 0);  // Padding may hold NaN.
  }

  void adjust_grad_weights(const Patch& patch, Matrix grad_weights) const {
    if (has_values_) look_up(patch, of_block(grad_weights_, patch.block), {}, grad_weights);
  }

  void collect_gradients(const Patch& patch, Matrix weights, Matrix grad_scores) const {
    sum_by_run(patch, weights, of_block(weight_sums_, patch.block), {});
    sum_by_run(patch, grad_scores, of_block(grad_query_scores_, patch.block),
               of_tile(grad_key_scores_, patch.in_tile));
  }

  void finish_tile(Range tile, Matrix keys, const SpanGradients& grads) const {
    if (!has_key_side_) return;
    const Matrix grad_scores = of_tile(grad_key_scores_).rows;
    multiply<false, kTransposed>(grad_scores, span_.positions.query.from_row(tile_runs_.start), tile.size(),
                                 key_size_, tile_runs_.size(), onto(grads.key.from_row(tile.start)));
    multiply<false, kPlain>(grad_scores, keys, tile_runs_.size(), key_size_, tile.size(),
                            onto(grads.positions.query.from_row(tile_runs_.start)));
  }

  // Adds an edge's gradient to the value table, and returns this term's share of the weight's gradient.
  float differentiate_edge_value(Index i, Index j, float kept_weight, const float* grad_out,
                                 const SpanGradients& grads) const {
    if (!has_values_) return 0;
    add_scaled(grads.positions.value[run_of(i, j)], kept_weight, grad_out, value_size_);
    return dot(grad_out, span_.positions.value[run_of(i, j)], value_size_);
  }

  void differentiate_edge_score(Index i, Index j, const float* q, const float* k, float grad_score,
                                float* grad_q, const SpanGradients& grads) {
    const HeadTables& t = span_.positions;
    const Index run = run_of(i, j);
    edges_grad_score_[i] += grad_score;
    if (t.bias) *grads.positions.bias[run] += grad_score;
    if (t.query) differentiate_key_side(run, j, k, grad_score, grads);
    if (!t.key) return;
    add_scaled(grad_q, p_.scale * grad_score, t.key[run], key_size_);
    add_scaled(grads.positions.key[run], p_.scale * grad_score, q, key_size_);
  }

  // Comes after the graph's, when grads.query is the queries' own gradient.
  void finish_backward(const BackwardRows& state, Matrix grad_outs, const SpanGradients& grads) {
    for (Index i = 0; has_key_side_ && i < span_.count; ++i)
      if (const Index j = state.dominant_key[i]; j >= 0)
        differentiate_key_side(run_of(i, j), j, key_rows_.key(j), state.dominant_correction(i), grads);
    for (Index block = 0; block < span_.blocks(); ++block) {
      const Range rows = span_.rows_of(block), runs = met_[block];
      if (runs.empty()) continue;
      if (has_query_side_) finish_query_side(block, grads);
      if (has_values_)
        multiply<false, kPlain>(of_block(weight_sums_, block).rows, grad_outs.from_row(rows.start),
                                runs.size(), value_size_, rows.size(),
                                onto(grads.positions.value.from_row(runs.start)));
    }
  }
};

}  // namespace g2g::G2G_ISA

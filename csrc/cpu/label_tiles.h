// Labels from a matrix, for dense graphs without a gate. It has the same steps as EdgeList.
//
// Each query and each key is multiplied once by all L table rows, so a cell costs a look-up per term rather
// than D operations. In the other direction, weights and gradients are summed per label and then multiplied.
#pragma once

#include "cpu/positions.h"
#include "cpu/row_state.h"

namespace g2g::G2G_ISA {

class LabelTiles {
  const Problem& p_;
  const Span& span_;
  const KeyRows& key_rows_;
  const Index labels_, key_size_, value_size_;
  const bool has_query_side_, has_key_side_, has_values_;
  alignas(64) std::int32_t patch_labels_[kTile][kBlock];

  // Per block, [label][query]:
  Buffer query_scores_;  // scale * q . rel_key + rel_bias
  Buffer weight_sums_;   // after dropout
  Buffer grad_weights_;  // grad_out . rel_value
  Buffer grad_query_scores_;
  // Per tile, [key][label]:
  Buffer key_scores_;  // scale * rel_query . k
  Buffer grad_key_scores_;
  Buffer rel_query_columns_;  // [D][label], scaled

  Matrix of_block(const Buffer& buffer, Index block) const { return buffer.from_row(block * labels_); }

  // The clamp keeps look-ups in bounds even if the caller's matrix was changed behind autograd's back.
  std::uint32_t clamped(std::uint32_t label) const { return std::min<std::uint32_t>(label, labels_ - 1); }

  template <class Label>
  void read_labels(const Patch& patch) {
    const Index step = p_.label_matrix.stride[3], keys = patch.keys.size();
    for (Index i = 0; i < patch.rows.size(); ++i) {
      const char* from =
          p_.label_matrix.at(0, span_.item, span_.first + patch.rows.start + i, patch.keys.start);
      for (Index j = 0; j < keys; ++j) patch_labels_[j][i] = clamped(load<Label>(from + j * step));
    }
  }

  template <class Visit>
  G2G_INLINE void for_each_cell(const Patch& patch, Visit visit) const {
    const Index keys = patch.keys.size(), width = patch.rows.size();
    for (Index j = 0; j < keys; ++j)
#pragma GCC unroll 4
      for (Index i = 0; i < width; ++i) visit(j, i, Index{patch_labels_[j][i]});
  }

  void look_up(const Patch& patch, Matrix by_label, Matrix cells) const {
    for_each_cell(patch, [=](Index j, Index i, Index label) { cells[j][i] += by_label[label][i]; });
  }

  void sum_by_label(const Patch& patch, Matrix cells, Matrix by_label) const {
    for_each_cell(patch, [=](Index j, Index i, Index label) { by_label[label][i] += cells[j][i]; });
  }

  // Takes their share of the row's excess (see BackwardRows) off the terms that multiply a dominant cell's
  // key.
  void correct_dominant_cells(const BackwardRows& state, Matrix scaled_queries, const SpanGradients& grads) {
    for (Index i = 0; i < span_.count; ++i) {
      const Index j = state.dominant_key[i];
      if (j < 0) continue;
      const float correction = state.dominant_correction(i);
      const float* k = key_rows_.key(j);
      add_scaled(grads.query[i], correction, k, key_size_);
      add_scaled(grads.key[j], correction, scaled_queries[i], key_size_);
      if (!has_key_side_) continue;
      const char* cell = p_.label_matrix.at(0, span_.item, span_.first + i, j);
      const Index label = clamped(p_.label_matrix.dtype == DType::uint8 ? load<std::uint8_t>(cell)
                                                                        : load<std::uint32_t>(cell));
      add_scaled(grads.key[j], p_.scale * correction, span_.tables.query[label], key_size_);
      add_scaled(grads.tables.query[label], p_.scale * correction, k, key_size_);
    }
  }

 public:
  LabelTiles(const Context& context, Positions*)
      : p_(context.p),
        span_(context.span),
        key_rows_(context.key_rows),
        labels_(p_.num_labels),
        key_size_(p_.key_size()),
        value_size_(p_.value_size()),
        has_query_side_(p_.tables[kKey] || p_.tables[kBias]),
        has_key_side_(p_.tables[kQuery]),
        has_values_(p_.tables[kValue]) {
    const Capacity& capacity = context.capacity;
    const bool for_backward = context.for_backward;
    const auto per_block = [&](bool needed) {
      return Buffer(needed ? capacity.blocks * labels_ : 0, kBlock);
    };
    const auto per_label = [&](bool needed, Index rows) { return Buffer(needed ? rows : 0, labels_); };
    query_scores_ = per_block(has_query_side_),
    grad_query_scores_ = per_block(has_query_side_ && for_backward);
    weight_sums_ = per_block(has_values_ || (has_query_side_ && for_backward)),
    grad_weights_ = per_block(has_values_ && for_backward);
    key_scores_ = per_label(has_key_side_, capacity.tile);
    grad_key_scores_ = per_label(has_key_side_ && for_backward, capacity.tile);
    rel_query_columns_ = per_label(has_key_side_, key_size_);
  }

  // ---- Both directions ----

  template <class Queries>
  void begin_span(Queries& queries) {
    const HeadTables& t = span_.tables;
    queries.read(p_.query, span_, p_.scale);
    queries.make_columns(span_);
    for (Index block = 0; has_query_side_ && block < span_.blocks(); ++block) {
      const Matrix scores = of_block(query_scores_, block);
      const Index width = span_.rows_of(block).size();
      for (Index label = 0; label < labels_; ++label)
        fill_row(scores[label], width, t.bias ? *t.bias[label] : 0);
      if (t.key)
        multiply<false, kPlain>(t.key, queries.columns(block), labels_, width, key_size_, onto(scores));
    }
    for (Index d = 0; has_key_side_ && d < key_size_; ++d)
      for (Index label = 0; label < whole_vectors(labels_); ++label)
        rel_query_columns_[d][label] = label < labels_ ? p_.scale * t.query[label][d] : 0;
    if (weight_sums_) clear(weight_sums_, span_.blocks() * labels_, kBlock);
  }

  void begin_tile(Range tile, Matrix keys) {
    if (!has_key_side_) return;
    multiply<false, kPlain>(keys, rel_query_columns_, tile.size(), labels_, key_size_, into(key_scores_));
    if (grad_key_scores_) clear(grad_key_scores_, tile.size(), labels_);
  }

  void adjust_scores(const Patch& patch, Matrix scores) {
    p_.label_matrix.dtype == DType::uint8 ? read_labels<std::uint8_t>(patch)
                                          : read_labels<std::uint32_t>(patch);
    if (has_query_side_) look_up(patch, of_block(query_scores_, patch.block), scores);
    if (has_key_side_) {
      const Matrix by_key = key_scores_.from_row(patch.in_tile);
      for_each_cell(patch, [=](Index j, Index i, Index label) { scores[j][i] += by_key[j][label]; });
    }
    for (Index j = 0; p_.near && j < patch.keys.size(); ++j) {
      // A key's near queries are its near keys.
      const Range near = near_keys(p_, span_.item, patch.keys.start + j);
      for (Index i = 0, query = span_.first + patch.rows.start; i < patch.rows.size(); ++i, ++query)
        scores[j][i] =
            patch_labels_[j][i] || (near.start <= query && query < near.stop) ? scores[j][i] : -kInfinity;
    }
  }

  // ---- Forward ----

  void begin_forward(ForwardRows&) const {}

  void collect_weights(const Patch& patch, Matrix weights, const float* rescale) {
    if (!has_values_) return;
    const Matrix sums = of_block(weight_sums_, patch.block);
    for (Index label = 0; label < labels_; ++label)
      for (Index i = 0; i < patch.rows.size(); i += kLanes)
        store(sums[label] + i, load(sums[label] + i) * load(rescale + i));
    sum_by_label(patch, weights, sums);
  }

  void finish_forward(ForwardRows&, Matrix sums) {
    for (Index block = 0; has_values_ && block < span_.blocks(); ++block) {
      const Range rows = span_.rows_of(block);
      multiply<false, kTransposed>(of_block(weight_sums_, block), span_.tables.value, rows.size(),
                                   value_size_, labels_, onto(sums.from_row(rows.start)));
    }
  }

  // ---- Backward ----

  template <class GradOuts>
  void begin_backward(BackwardRows&, const GradOuts& grad_outs) {
    if (has_query_side_) clear(grad_query_scores_, span_.blocks() * labels_, kBlock);
    for (Index block = 0; has_values_ && block < span_.blocks(); ++block)
      multiply<false, kPlain>(span_.tables.value, grad_outs.columns(block), labels_,
                              span_.rows_of(block).size(), value_size_, into(of_block(grad_weights_, block)));
  }

  void adjust_grad_weights(const Patch& patch, Matrix grad_weights) {
    if (has_values_) look_up(patch, of_block(grad_weights_, patch.block), grad_weights);
  }

  void collect_gradients(const Patch& patch, Matrix weights, Matrix grad_scores) {
    if (weight_sums_) sum_by_label(patch, weights, of_block(weight_sums_, patch.block));
    if (has_query_side_) sum_by_label(patch, grad_scores, of_block(grad_query_scores_, patch.block));
    if (!has_key_side_) return;
    const Matrix by_key = grad_key_scores_.from_row(patch.in_tile);
    const float scale = p_.scale;
    for_each_cell(patch,
                  [=](Index j, Index i, Index label) { by_key[j][label] += scale * grad_scores[j][i]; });
  }

  void finish_tile(Range tile, Matrix keys, const SpanGradients& grads) {
    if (!has_key_side_) return;
    multiply<false, kPlain>(grad_key_scores_, span_.tables.query, tile.size(), key_size_, labels_,
                            onto(grads.key.from_row(tile.start)));
    multiply<false, kTransposed>(grad_key_scores_, keys, labels_, key_size_, tile.size(),
                                 onto(grads.tables.query));
  }

  void finish_backward(const BackwardRows& state, Matrix scaled_queries, Matrix grad_outs,
                       const SpanGradients& grads) {
    correct_dominant_cells(state, scaled_queries, grads);
    const HeadTables& t = span_.tables;
    for (Index block = 0; block < span_.blocks(); ++block) {
      const Range rows = span_.rows_of(block);
      const Matrix grad_scores = of_block(grad_query_scores_, block);
      if (has_query_side_) remove_excess(grad_scores, of_block(weight_sums_, block), labels_, rows.size());
      if (t.key) {
        multiply<false, kTransposed>(grad_scores, t.key, rows.size(), key_size_, labels_,
                                     onto(grads.query.from_row(rows.start)));
        multiply<false, kPlain>(grad_scores, scaled_queries.from_row(rows.start), labels_, key_size_,
                                rows.size(), onto(grads.tables.key));
      }
      for (Index label = 0; t.bias && label < labels_; ++label)
        *grads.tables.bias[label] += sum_row(grad_scores[label], rows.size());
      if (t.value)
        multiply<false, kPlain>(of_block(weight_sums_, block), grad_outs.from_row(rows.start), labels_,
                                value_size_, rows.size(), onto(grads.tables.value));
    }
    for (Index i = 0; i < span_.count; ++i)
      for (Index d = 0; d < key_size_; d += kLanes)
        store(grads.query[i] + d, p_.scale * load(grads.query[i] + d));
  }
};

}  // namespace g2g::G2G_ISA

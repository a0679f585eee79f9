// Backward: each patch's weights are computed again, and all gradients come from that one pass.
#pragma once

#include "cpu/mask_gradient.h"
#include "cpu/row_state.h"
#include "cpu/scorer.h"

namespace g2g::G2G_ISA {

template <bool Paired, class Labels>
class BackwardPass : Scorer<Paired, Labels> {
  using Base = Scorer<Paired, Labels>;
  using Base::p, Base::capacity, Base::span, Base::visibility, Base::positions, Base::labels, Base::queries,
      Base::keys, Base::values, Base::scores;

  const Gradients& g_;
  BackwardRows rows_;
  SpanVectors<Paired> grad_outs_;
  Buffer grad_queries_, grad_scores_, grad_mask_rows_, spare_;
  Operand<Paired> paired_queries_, paired_grad_outs_, keys_by_row_, values_by_column_, paired_cells_;

  void read_rows() {
    const Index size = p.value_size();
    // Lanes beyond the last query, and queries that saw nothing, get a top score that leaves them no weight.
    fill_row(rows_.top, span.count, kInfinity);
    for (float* row :
         {rows_.inverse, rows_.mean_grad_weight, rows_.plain_grad_weight, rows_.kept, rows_.grad_score})
      fill_row(row, span.count, 0);
    const TensorRows out = span.rows_in(p.out), grad_out = span.rows_in(g_.out);
    const Matrix stats = as_matrix(p.stats, span.item, span.head).from_row(span.first);
    for (Index i = 0; i < span.count; ++i) {
      rows_.dominant_key[i] = -1;
      if (stats[i][1] == 0) {  // The query is padding, and may hold NaN.
        fill_row(grad_outs_.rows[i], size, 0);
        fill_row(queries.rows[i], p.key_size(), 0);
        continue;
      }
      rows_.top[i] = stats[i][0], rows_.inverse[i] = stats[i][1];
      grad_out.read(i, grad_outs_.rows[i]);
      rows_.mean_grad_weight[i] = dot(grad_outs_.rows[i], out.get(i, spare_[0]), size);
    }
    if (p.edges_only) return;
    grad_outs_.make_columns(span);
    paired_grad_outs_.pair_rows(grad_outs_.rows, span.count, size);
    paired_queries_.pair_rows(queries.rows, span.count, p.key_size());
  }

  // In place: scores become weights after dropout, and the weights' gradients become the scores'.
  template <bool Drops>
  void softmax_backward(const Patch& patch) {
    const Index count = patch.keys.size();
    const Matrix cells = scores, grads = grad_scores_;
    const Dropout dropout = span.dropout;
    const std::uint32_t* column_keys = this->column_keys + patch.in_tile;
    const float keep_scale = p.keep_scale;
    for (Index i = 0, row = patch.rows.start; row < patch.rows.stop; i += kLanes, row += kLanes) {
      const Floats top = load(rows_.top + row), inverse = load(rows_.inverse + row);
      const Floats plain = load(rows_.plain_grad_weight + row), mean = load(rows_.mean_grad_weight + row);
      const Words row_keys = Drops ? load<Words>(span.row_keys + row) : Words{};
      Floats kept_sum{}, grad_sum{};
      Ints key = Ints{} + static_cast<std::int32_t>(patch.keys.start),
           dominant = load<Ints>(rows_.dominant_key + row);
      for (Index j = 0; j < count; ++j, key += 1) {
        const Floats weight = exp(load(cells[j] + i) - top) * inverse, grad_weight = load(grads[j] + i);
        const Floats kept = Drops ? dropout.apply(weight * keep_scale, row_keys, column_keys[j]) : weight;
        const Floats grad =
            Drops ? kept * (grad_weight + plain) - weight * mean : weight * (grad_weight + (plain - mean));
        store(cells[j] + i, kept), store(grads[j] + i, grad);
        kept_sum += kept, grad_sum += grad;
        dominant = weight > 0.5f ? key : dominant;
      }
      store(rows_.dominant_key + row, dominant);
      add_to(rows_.kept + row, kept_sum), add_to(rows_.grad_score + row, grad_sum);
    }
  }

  void differentiate(const Patch& patch, const SpanGradients& grads) {
    const Index count = patch.keys.size(), width = patch.rows.size(), row = patch.rows.start;
    this->score(patch);
    multiply<Paired, kPlain>(values_by_column_.from_row(patch.in_tile),
                             grad_outs_.paired_columns(patch.block), count, width, p.value_size(),
                             into(grad_scores_).fetching(this->lookahead));
    labels.adjust_grad_weights(patch, grad_scores_);
    if (positions) positions->adjust_grad_weights(patch, grad_scores_);
    p.seed ? softmax_backward<true>(patch) : softmax_backward<false>(patch);
    labels.collect_gradients(patch, scores, grad_scores_);
    if (positions) positions->collect_gradients(patch, scores, grad_scores_);
    if (grads.mask) add_mask_gradient(patch, span.first, grad_scores_, grad_mask_rows_, grads.mask);
    multiply<Paired, kPlain>(paired_cells_.pair_columns(scores, count, width),
                             paired_grad_outs_.from_depth(row), count, p.value_size(), width,
                             onto(grads.value.from_row(patch.keys.start)).fetching(this->lookahead));
    multiply<Paired, kPlain>(paired_cells_.pair_columns(grad_scores_, count, width),
                             paired_queries_.from_depth(row), count, p.key_size(), width,
                             onto(grads.key.from_row(patch.keys.start)).fetching(this->lookahead));
    multiply<Paired, kTransposed>(paired_cells_.pair_rows(grad_scores_, count, width),
                                  keys_by_row_.from_depth(patch.in_tile), width, p.key_size(), count,
                                  onto(grads.query.from_row(row)).fetching(this->lookahead));
  }

  void look_ahead(Range tile, const Origin& next, const SpanGradients& grads) {
    auto& [next_tile, next_span] = this->lookahead;
    if (this->look_past(tile, next)) {
      next_span.add(g_.query, span.item, span.head, span.first, span.count);
      for (const View* tensor : {&g_.out, &p.out})
        next_span.add(*tensor, next.item, next.head, next.first, next.count);
      // A short piece's sums are about to be written out.
      if (const Range all = visibility.keys(); next.kv_head != span.kv_head && all.size() <= kSpan)
        for (const View* tensor : {&g_.key, &g_.value})
          next_span.add(*tensor, span.item, span.kv_head, all.start, all.size());
    }
    if (this->key_rows.fits(visibility.keys())) return;
    const Index count = std::min(kTile, visibility.keys().stop - tile.stop);
    next_tile.add(grads.value[tile.stop], 4 * grads.value.stride, 4 * p.value_size(), count);
    next_tile.add(grads.key[tile.stop], 4 * grads.key.stride, 4 * p.key_size(), count);
  }

 public:
  BackwardPass(const Problem& problem, const Capacity& most, const Tables& tables, const Gradients& g)
      : Base(problem, most, tables, true),
        g_(g),
        grad_outs_(capacity, p.value_size()),
        grad_queries_(capacity.span, p.key_size()),
        grad_scores_(capacity.tile, std::min(kBlock, capacity.span)),
        grad_mask_rows_(g.mask ? kBlock : 0, capacity.tile),
        spare_(1, p.value_size()),
        paired_queries_(capacity.span, p.key_size()),
        paired_grad_outs_(capacity.span, p.value_size()),
        keys_by_row_(capacity.tile, p.key_size()),
        values_by_column_(capacity.tile, p.value_size()),
        paired_cells_(capacity.tile, kBlock) {}

  // Writes the span's query gradients, and adds to the others.
  void run(const Origin& origin, const Origin& next, Matrix grad_keys, Matrix grad_values,
           const Tables& grad_tables, Matrix grad_mask) {
    const SpanGradients grads{grad_queries_,
                              grad_keys,
                              grad_values,
                              grad_tables.relations.of_head(origin.head),
                              grad_tables.positions.of_head(origin.head),
                              grad_mask};
    this->begin_span(origin);
    read_rows();
    clear(grad_queries_, span.count, p.key_size());
    labels.begin_backward(rows_, grad_outs_);
    if (positions) positions->begin_backward(rows_, grad_outs_);
    visibility.sweep(
        [&](Range tile) {
          this->begin_tile(tile);
          look_ahead(tile, next, grads);
          keys_by_row_.pair_rows(keys, tile.size(), p.key_size());
          values_by_column_.pair_columns(values, tile.size(), p.value_size());
        },
        [&](const Patch& patch) { differentiate(patch, grads); },
        [&](Range tile) {
          labels.finish_tile(tile, keys, grads);
          if (positions) positions->finish_tile(tile, keys, grads);
        });
    labels.finish_backward(rows_, queries.rows, grad_outs_.rows, grads);
    if (positions) positions->finish_backward(rows_, grad_outs_.rows, grads);
    for (Index i = 0; grads.mask && i < span.count; ++i)
      if (const Index j = rows_.dominant_key[i]; j >= 0)
        grads.mask[span.first + i][j] += rows_.dominant_correction(i);
    const TensorRows grad_query = span.rows_in(g_.query);
    for (Index i = 0; i < span.count; ++i) grad_query.write(i, grad_queries_[i]);
  }
};

}  // namespace g2g::G2G_ISA

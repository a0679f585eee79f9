// Forward: online softmax over a span's patches.
#pragma once

#include "cpu/row_state.h"
#include "cpu/scorer.h"

namespace g2g::G2G_ISA {

template <bool Paired, class Labels>
class ForwardPass : Scorer<Paired, Labels> {
  using Base = Scorer<Paired, Labels>;
  using Base::p, Base::capacity, Base::span, Base::visibility, Base::positions, Base::labels, Base::values,
      Base::scores;

  ForwardRows rows_;
  alignas(64) float rescale_[kBlock];  // what the patch's new top scores do to the earlier weights
  Buffer sums_;                        // [query][Dv]
  Operand<Paired> paired_values_, paired_weights_;

  // Turns the patch's scores into weights, in place.
  template <bool Drops>
  void softmax(const Patch& patch) {
    const Index keys = patch.keys.size();
    const Matrix cells = scores;
    const Dropout dropout = span.dropout;
    const std::uint32_t* column_keys = this->column_keys + patch.in_tile;
    for (Index i = 0, row = patch.rows.start; row < patch.rows.stop; i += kLanes, row += kLanes) {
      const Floats old_top = load(rows_.top + row);
      Floats tops[4] = {old_top, old_top, old_top, old_top};
      Index j = 0;
      for (; j + 4 <= keys; j += 4)
        for (int chain = 0; chain < 4; ++chain) tops[chain] = max(load(cells[j + chain] + i), tops[chain]);
      for (; j < keys; ++j) tops[0] = max(load(cells[j] + i), tops[0]);
      const Floats top = max(max(tops[0], tops[1]), max(tops[2], tops[3]));

      const Words row_keys = Drops ? load<Words>(span.row_keys + row) : Words{};
      Floats total{}, kept{};
      for (j = 0; j < keys; ++j) {
        Floats weight = exp(load(cells[j] + i) - top);
        total += weight;
        if constexpr (Drops) kept += weight = dropout.apply(weight, row_keys, column_keys[j]);
        store(cells[j] + i, weight);
      }
      const Floats rescale = exp(old_top - top);
      store(rescale_ + i, rescale);
      store(rows_.top + row, top);
      store(rows_.total + row, load(rows_.total + row) * rescale + total);
      store(rows_.kept + row, load(rows_.kept + row) * rescale + (Drops ? kept : total));
    }
  }

  void attend(const Patch& patch) {
    this->score(patch);
    p.seed ? softmax<true>(patch) : softmax<false>(patch);
    labels.collect_weights(patch, scores, rescale_);
    const Index keys = patch.keys.size(), width = patch.rows.size();
    multiply<Paired, kTransposed>(paired_weights_.pair_rows(scores, keys, width),
                                  paired_values_.from_depth(patch.in_tile), width, p.value_size(), keys,
                                  onto(sums_.from_row(patch.rows.start), rescale_).fetching(this->lookahead));
    if (positions) positions->add_values(patch, scores, sums_);
  }

  void write_rows() {
    const TensorRows out = span.rows_in(p.out);
    const Matrix stats = as_matrix(p.stats, span.item, span.head).from_row(span.first);
    for (Index i = 0; i < span.count; ++i) {
      const float inverse = rows_.total[i] == 0 ? 0 : 1 / rows_.total[i];
      if (inverse == 0) fill_row(sums_[i], out.cols(), 0);  // The query may hold NaN.
      out.write(i, sums_[i], inverse * p.keep_scale);
      stats[i][0] = rows_.top[i], stats[i][1] = inverse;
    }
  }

 public:
  ForwardPass(const Problem& problem, const Capacity& most, const Tables& tables)
      : Base(problem, most, tables, false),
        sums_(capacity.span, p.value_size()),
        paired_values_(capacity.tile, p.value_size()),
        paired_weights_(capacity.tile, kBlock) {}

  void run(const Origin& origin, const Origin& next) {
    this->begin_span(origin);
    fill_row(rows_.top, span.count, std::numeric_limits<float>::lowest());  // -inf would give -inf - -inf.
    fill_row(rows_.total, span.count, 0);
    fill_row(rows_.kept, span.count, 0);
    clear(sums_, span.count, p.value_size());
    labels.begin_forward(rows_);
    visibility.sweep(
        [&](Range tile) {
          this->begin_tile(tile);
          if (this->look_past(tile, next))
            this->lookahead.next_span.add(p.out, span.item, span.head, span.first, span.count);
          paired_values_.pair_rows(values, tile.size(), p.value_size());
        },
        [&](const Patch& patch) { attend(patch); }, [](Range) {});
    labels.finish_forward(rows_, sums_);
    write_rows();
  }
};

}  // namespace g2g::G2G_ISA

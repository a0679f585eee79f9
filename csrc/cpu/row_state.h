// What the passes keep for each query of a span.
#pragma once

#include "cpu/span.h"

namespace g2g::G2G_ISA {

// A weight is exp(score - top), not yet divided by the total.
struct alignas(64) ForwardRows {
  float top[kSpan];    // the highest score so far
  float total[kSpan];  // the sum of weights so far
  float kept[kSpan];   // the sum of the patches' weights that dropout kept
};

// A weight is exp(score - top) * inverse.
//
// A row's score gradients should sum to 0. They sum to an `excess` instead, the error of mean_grad_weight,
// which comes from the rounded output. Each cell carries its weight's share of that error, which swamps the
// true gradient of a cell or a label that holds most of the row. Those get their share taken off afterwards.
struct alignas(64) BackwardRows {
  float top[kSpan], inverse[kSpan];
  float mean_grad_weight[kSpan];     // grad_out . out
  float plain_grad_weight[kSpan];    // what label 0 adds to each cell's weight gradient
  float kept[kSpan];                 // the sum of the patches' weights after dropout
  float grad_score[kSpan];           // the sum of the patches' score gradients, and at last the edges' too
  std::int32_t dominant_key[kSpan];  // the patches' cell with over half the weight, or -1

  // What to add to that cell's score gradient. The top cell's weight is `inverse`.
  float dominant_correction(Index i) const { return -grad_score[i] * inverse[i]; }
};

// Takes each label's share of its query's excess off the sums grad_scores[label][query]. `others` is the sum
// of each query's score gradients that are not among these, if there are any.
inline void remove_excess(Matrix grad_scores, Matrix weights, Index labels, Index queries,
                          const float* others = nullptr) {
  for (Index i = 0; i < queries; i += kLanes) {
    Floats total{}, excess = others ? load(others + i) : Floats{};
    for (Index label = 0; label < labels; ++label)
      total += load(weights[label] + i), excess += load(grad_scores[label] + i);
    const Floats per_weight = total == 0 ? Floats{} : excess / total;
    for (Index label = 0; label < labels; ++label)
      add_to(grad_scores[label] + i, -per_weight * load(weights[label] + i));
  }
}

// Where a span adds its gradients: query by row of the span, key and value by position.
struct SpanGradients {
  Matrix query, key, value;
  HeadTables tables, positions;
  Matrix mask;  // [query][key], by position; may be absent
};

}  // namespace g2g::G2G_ISA

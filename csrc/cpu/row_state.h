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
  float grad_score[kSpan];           // the sum of the patches' score gradients
  std::int32_t dominant_key[kSpan];  // the patches' cell with over half the weight, or -1
};

// Where a span adds its gradients: query by row of the span, key and value by position.
struct SpanGradients {
  Matrix query, key, value;
  HeadTables tables;
};

}  // namespace g2g::G2G_ISA

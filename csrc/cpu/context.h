// Where a pass stands, for the parts that add labels and positions to its scores.
#pragma once

#include "cpu/key_rows.h"

namespace g2g::G2G_ISA {

struct Context {
  const Problem& p;
  const Capacity capacity;
  const bool for_backward;
  Span span;
  Visibility visibility;
  KeyRows key_rows;
  Lookahead lookahead;

  Context(const Problem& problem, const Capacity& most, bool is_backward)
      : p(problem),
        capacity(most),
        for_backward(is_backward),
        visibility(p, span),
        key_rows(p, span, visibility, capacity) {}
};

}  // namespace g2g::G2G_ISA

// Rows that will be needed soon, fetched a few at a time from inside the matrix products.
//
// A model leaves one head's rows kilobytes apart, where no hardware prefetcher follows them. A burst of
// prefetches would stall as the loads do; spread among the multiply-adds, they cost nothing.
#pragma once

#include <algorithm>

#include "cpu/simd.h"

namespace g2g::G2G_ISA {

class Lookahead {
  static constexpr int kCapacity = 8, kRowsPerStep = kLanes / 4, kLine = 64;

  struct Rows {
    const char* next;
    Index stride, bytes, count;
  };
  Rows queue_[kCapacity];
  int head_ = 0, tail_ = 0;

 public:
  void clear() { head_ = tail_ = 0; }

  void add(const void* first, Index stride, Index bytes, Index count) {
    if (count > 0 && tail_ < kCapacity)
      queue_[tail_++] = {static_cast<const char*>(first), stride, bytes, count};
  }

  // Up to `count` rows of one head, as far as the tensor has them.
  void add(const View& tensor, Index item, Index head, Index first, Index count) {
    add(tensor.at(item, head, first), tensor.stride[2], tensor.size[3] * tensor.stride[3],
        std::min(count, tensor.size[2] - first));
  }

  G2G_INLINE void step() {
    if (head_ == tail_) return;
    Rows& rows = queue_[head_];
    for (int r = 0; r < kRowsPerStep && rows.count > 0; ++r, --rows.count, rows.next += rows.stride)
      for (Index byte = 0; byte < rows.bytes; byte += kLine) __builtin_prefetch(rows.next + byte, 0, 2);
    head_ += rows.count == 0;
  }
};

}  // namespace g2g::G2G_ISA

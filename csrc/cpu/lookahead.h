// Rows that will be needed soon, fetched a few at a time from inside the matrix products.
//
// A model leaves one head's rows kilobytes apart, where no hardware prefetcher follows them. A burst of
// prefetches would stall as the loads do; spread among the multiply-adds, they cost nothing.
#pragma once

#include <algorithm>

#include "cpu/simd.h"

namespace g2g::G2G_ISA {

class RowQueue {
  static constexpr int kCapacity = 8;

  struct Rows {
    const char* next;
    Index stride, bytes, count;
  };
  Rows queue_[kCapacity];
  int head_ = 0, tail_ = 0;

 public:
  void clear() { head_ = tail_ = 0; }
  bool empty() const { return head_ == tail_; }

  void add(const void* first, Index stride, Index bytes, Index count) {
    if (count > 0 && tail_ < kCapacity)
      queue_[tail_++] = {static_cast<const char*>(first), stride, bytes, count};
  }

  // Up to `count` rows of one head, as far as the tensor has them.
  void add(const View& tensor, Index item, Index head, Index first, Index count) {
    add(tensor.at(item, head, first), tensor.stride[2], tensor.row_bytes(),
        std::min(count, tensor.size[2] - first));
  }

  G2G_INLINE void step(int count) {
    Rows& rows = queue_[head_];
    for (int r = 0; r < count && rows.count > 0; ++r, --rows.count, rows.next += rows.stride)
      prefetch_row(rows.next, rows.bytes);
    head_ += rows.count == 0;
  }
};

struct Lookahead {
  RowQueue next_tile, next_span;  // The second also holds the rows that this span will write.

  G2G_INLINE void step(int rows = kLanes / 4) {
    if (RowQueue& queue = next_tile.empty() ? next_span : next_tile; !queue.empty()) queue.step(rows);
  }
};

}  // namespace g2g::G2G_ISA

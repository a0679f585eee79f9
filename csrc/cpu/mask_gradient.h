// The gradient of a float mask: the scores' gradients, summed over whatever the mask is broadcast along.
#pragma once

#include "cpu/row_state.h"

namespace g2g::G2G_ISA {

// Adds a patch's score gradients to sums[query][key], whose stride is 0 if the queries share one row.
inline void add_mask_gradient(const Patch& patch, Index first_query, Matrix grad_scores, Matrix spare,
                              Matrix sums) {
  const Index keys = patch.keys.size(), width = patch.rows.size();
  sums = sums.from_row(first_query + patch.rows.start).from_column(patch.keys.start);
  if (sums.stride == 0) {
    for (Index j = 0; j < keys; ++j) sums[0][j] += sum_row(grad_scores[j], width);
    return;
  }
  transpose(grad_scores, keys, width, spare);
  for (Index i = 0; i < width; ++i) add_unpadded(sums[i], spare[i], keys);
}

// One worker's sums for a part of the mask that an earlier worker adds to as well: that of one key head.
class MaskSums {
  const View& output_;
  const Index item_, first_head_, heads_, rows_;
  Buffer own_;

 public:
  MaskSums(const Problem& p, const View& output, Index item, Index kv_head)
      : output_(output),
        item_(item),
        first_head_(kv_head * p.group()),
        heads_(output.size[1] == 1 ? 1 : p.group()),
        rows_(output.size[2]),
        own_(heads_ * rows_, p.keys()) {
    clear(own_, heads_ * rows_, p.keys());
  }

  Matrix of(Index head) const { return {own_[head % heads_ * rows_], rows_ == 1 ? 0 : own_.stride}; }

  void add_to_output() const {
    for (Index r = 0; r < heads_ * rows_; ++r)
      add_unpadded(output_.at<float>(item_, first_head_ + r / rows_, r % rows_), own_[r], output_.size[3]);
  }
};

}  // namespace g2g::G2G_ISA

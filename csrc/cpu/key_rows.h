// A span's keys and values as float32 rows.
//
// A model leaves one head's rows kilobytes apart, where they crowd into a few of the cache's sets. So they
// are copied side by side: all of a span's at once if they fit, to serve its edges and later spans too, and
// otherwise a tile at a time.
#pragma once

#include "cpu/visibility.h"

namespace g2g::G2G_ISA {

class KeyRows {
  const Problem& p_;
  const Span& span_;
  const Visibility& visibility_;
  const Index capacity_;
  Buffer keys_, values_, spare_;
  TensorRows given_keys_, given_values_;
  Origin owner_;
  Range held_{0, 0};

  // Padding becomes zeros, since 0 * NaN would not be 0.
  void read(TensorRows given, Range range, Matrix to) const {
    const bool may_be_padding = bool(p_.key_mask);
    for (Index j = range.start; j < range.stop; ++j) {
      if (may_be_padding && visibility_.is_padding(j)) {
        fill_row(to[j - range.start], given.cols(), 0);
      } else {
        given.read(j, to[j - range.start]);
      }
    }
  }

  G2G_INLINE const float* row(const TensorRows& given, Matrix copy, Index j, float* spare) const {
    return holds(j) ? copy[j - held_.start] : given.get(j, spare);
  }

 public:
  KeyRows(const Problem& p, const Span& span, const Visibility& visibility, const Capacity& capacity)
      : p_(p),
        span_(span),
        visibility_(visibility),
        capacity_(capacity.held),
        keys_(capacity_ + kLanes, p.key_size()),  // A tile may be read in whole vectors of rows.
        values_(capacity_, p.value_size()),
        spare_(2, std::max(p.key_size(), p.value_size())) {}

  bool fits(Range range) const { return range.size() <= capacity_; }
  bool holds(Index j) const { return held_.start <= j && j < held_.stop; }

  // Heads that share their keys may differ in what a mask makes padding.
  bool serves(const Origin& other) const {
    return other.item == owner_.item &&
           (p_.key_mask.size[1] > 1 ? other.head == owner_.head : other.kv_head == owner_.kv_head);
  }

  void begin_span() {
    if (!serves(span_)) {
      owner_ = span_, held_ = {0, 0};
      given_keys_ = {p_.key, span_.item, span_.kv_head},
      given_values_ = {p_.value, span_.item, span_.kv_head};
    }
    if (const Range all = visibility_.keys(); !all.empty() && fits(all)) hold(all);
  }

  void hold(Range range) {
    if (!holds(range.start) || !fits({held_.start, range.stop})) held_ = {range.start, range.start};
    const Range fresh{held_.stop, range.stop};
    if (fresh.empty()) return;
    read(given_keys_, fresh, keys_.from_row(held_.size()));
    read(given_values_, fresh, values_.from_row(held_.size()));
    held_.stop = range.stop;
  }

  // Of a range that is held.
  Matrix keys(Range tile) const { return keys_.from_row(tile.start - held_.start); }
  Matrix values(Range tile) const { return values_.from_row(tile.start - held_.start); }

  // Of any position. The row lasts until the next call.
  G2G_INLINE const float* key(Index j) const { return row(given_keys_, keys_, j, spare_[0]); }
  G2G_INLINE const float* value(Index j) const { return row(given_values_, values_, j, spare_[1]); }

  G2G_INLINE void prefetch_key(Index j) const { given_keys_.prefetch(j); }
  G2G_INLINE void prefetch_value(Index j) const { given_values_.prefetch(j); }
};

}  // namespace g2g::G2G_ISA

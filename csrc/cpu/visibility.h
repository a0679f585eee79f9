// Which pairs a span sees: key ranges (window, segments, causality, padding at either end) and masks.
#pragma once

#include "cpu/span.h"

namespace g2g::G2G_ISA {

// A mask's element as a number to add to the score.
G2G_INLINE float mask_bias(const char* cell, DType dtype) {
  if (dtype == DType::boolean) return *cell ? 0.f : -kInfinity;
  if (dtype == DType::float32) return load<float>(cell);
  const std::uint32_t bits = std::uint32_t{load<std::uint16_t>(cell)} << 16;
  return load<float>(&bits);
}

class Visibility {
  const Problem& p_;
  const Span& span_;
  alignas(64) std::int32_t start_[kSpan], stop_[kSpan];  // each query's keys
  Range any_[kBlocks], all_[kBlocks];  // the keys that any, and that all, of a block's queries have
  Range keys_;
  alignas(64) float key_bias_[kTile];
  Buffer mask_rows_, mask_columns_;

  void read_mask(const View& mask, Index query, Range keys, float* __restrict to) const {
    const char* from = mask.at(span_.item, span_.head, query, keys.start);
    const Index step = mask.stride[3];
    if (mask.dtype == DType::boolean && step == 1) {
      for (Index j = 0; j < keys.size(); ++j) to[j] = from[j] ? 0.f : -kInfinity;
    } else if (mask.dtype != DType::boolean && step == (mask.dtype == DType::float32 ? 4 : 2)) {
      read_row(from, mask.dtype, keys.size(), to);
    } else {
      for (Index j = 0; j < keys.size(); ++j) to[j] = mask_bias(from + j * step, mask.dtype);
    }
  }

  float key_bias(Index key) const {
    return mask_bias(p_.key_mask.at(span_.item, span_.head, 0, key), p_.key_mask.dtype);
  }

 public:
  Visibility(const Problem& p, const Span& span) : p_(p), span_(span) {
    if (!p.pair_mask) return;
    mask_rows_ = Buffer(kBlock, kTile), mask_columns_ = Buffer(kTile, kBlock);
    clear(mask_rows_, kBlock, kTile);
  }

  bool is_padding(Index key) const { return p_.key_mask && key_bias(key) == -kInfinity; }

  Range keys() const { return keys_; }

  // The rows from the first to the last block that meets the tile.
  Range rows_meeting(Range tile) const {
    Range rows{span_.count, 0};
    for (Index block = 0; block < span_.blocks(); ++block)
      if (!any_[block].within(tile).empty())
        rows = {std::min(rows.start, span_.rows_of(block).start), span_.rows_of(block).stop};
    return rows;
  }

  void begin_span() {
    keys_ = {p_.keys(), 0};
    for (Index block = 0; block < span_.blocks(); ++block) {
      Range any{p_.keys(), 0}, all{0, p_.keys()};
      const Range rows = span_.rows_of(block);
      for (Index i = rows.start; i < rows.stop; ++i) {
        // In a label matrix any far pair may be an edge, so nearness is left to LabelTiles.
        Range own = p_.label_matrix ? Range{0, p_.keys()} : near_keys(p_, span_.item, span_.first + i);
        if (p_.edges_only) own = {0, 0};
        if (p_.is_causal) own = own.within({0, span_.first + i + 1});
        start_[i] = own.start, stop_[i] = own.stop;
        any = {std::min(any.start, own.start), std::max(any.stop, own.stop)};
        all = all.within(own);
      }
      any_[block] = any, all_[block] = all;
      keys_ = {std::min(keys_.start, any.start), std::max(keys_.stop, any.stop)};
    }
    for (Index i = span_.count; i < whole_vectors(span_.count); ++i) start_[i] = stop_[i] = 0;
    while (!keys_.empty() && is_padding(keys_.start)) ++keys_.start;
    while (!keys_.empty() && is_padding(keys_.stop - 1)) --keys_.stop;
  }

  // Calls on_tile(keys) for each tile in the span's range, and after each on_patch(patch) for its patches.
  template <class OnTile, class OnPatch, class AfterTile>
  void sweep(OnTile on_tile, OnPatch on_patch, AfterTile after_tile) {
    for (Index start = keys_.start; start < keys_.stop; start += kTile) {
      const Range tile{start, std::min(start + kTile, keys_.stop)};
      if (p_.key_mask) read_mask(p_.key_mask, 0, tile, key_bias_);
      on_tile(tile);
      for (Index block = 0; block < span_.blocks(); ++block) {
        const Range keys = any_[block].within(tile);
        if (keys.empty()) continue;
        const Index in_tile = (keys.start - start) / 2 * 2;
        on_patch(Patch{block, span_.rows_of(block), {start + in_tile, keys.stop}, in_tile});
      }
      after_tile(tile);
    }
  }

  // Adds the masks to a patch's scores, and sets those of hidden pairs to -inf.
  void apply(const Patch& patch, Matrix scores) {
    const Index width = patch.rows.size();
    const Range all = all_[patch.block];
    const Floats hidden = splat(-kInfinity);
    if (p_.pair_mask) {
      for (Index i = 0; i < width; ++i)
        read_mask(p_.pair_mask, span_.first + patch.rows.start + i, patch.keys, mask_rows_[i]);
      transpose(mask_rows_, whole_vectors(width), patch.keys.size(), mask_columns_);
    } else if (!p_.key_mask && all.start <= patch.keys.start && patch.keys.stop <= all.stop) {
      return;
    }
    for (Index j = 0; j < patch.keys.size(); ++j) {
      float* row = scores[j];
      const float bias = p_.key_mask ? key_bias_[patch.in_tile + j] : 0.f;
      if (bias == -kInfinity) {  // Adding it would leave a padding query's NaN.
        fill_row(row, width, bias);
        continue;
      }
      if (bias != 0)
        for (Index i = 0; i < width; i += kLanes) add_to(row + i, splat(bias));
      if (p_.pair_mask)
        for (Index i = 0; i < width; i += kLanes) {
          const Floats pair_bias = load(mask_columns_[j] + i);
          store(row + i, pair_bias == hidden ? hidden : load(row + i) + pair_bias);
        }
      if (const std::int32_t key = patch.keys.start + j; key < all.start || key >= all.stop)
        for (Index i = 0; i < width; i += kLanes) {
          const Ints start = load<Ints>(start_ + patch.rows.start + i),
                     stop = load<Ints>(stop_ + patch.rows.start + i);
          store(row + i, ((start <= key) & (stop > key)) ? load(row + i) : hidden);
        }
    }
  }

  // What the masks and causality add to an edge's score.
  G2G_INLINE float edge_bias(Index query, Index key) const {
    if (p_.is_causal && key > query) return -kInfinity;
    if (p_.pair_mask)
      return mask_bias(p_.pair_mask.at(span_.item, span_.head, query, key), p_.pair_mask.dtype);
    return p_.key_mask ? key_bias(key) : 0.f;
  }
};

}  // namespace g2g::G2G_ISA

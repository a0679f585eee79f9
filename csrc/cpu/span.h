// The unit of work, and its geometry.
//
// A span is a run of one head's queries. It meets its keys one tile at a time, so that packing a tile is paid
// once for several blocks of queries. A block and a tile make a patch of scores, stored [key][query]: softmax
// then runs down whole vectors, with no sum across lanes.
#pragma once

#include "cpu/dropout.h"
#include "cpu/gemm.h"
#include "cpu/tables.h"

namespace g2g::G2G_ISA {

constexpr Index kBlock = 64;  // queries
constexpr Index kBlocks = 4;
constexpr Index kSpan = kBlock * kBlocks;
constexpr Index kTile = 96;    // keys
constexpr Index kHeld = 1024;  // the most keys that are copied side by side

struct Range {
  Index start, stop;

  Index size() const { return stop - start; }
  bool empty() const { return stop <= start; }
  Range within(Range outer) const { return {std::max(start, outer.start), std::min(stop, outer.stop)}; }
};

struct Patch {
  Index block;
  Range rows;     // in the span
  Range keys;     // in the sequence
  Index in_tile;  // where keys.start lies in the tile; even
};

inline Range near_keys(const Problem& p, Index item, Index query) {
  if (!p.near) return {0, p.keys()};
  return {*p.near.at<std::int32_t>(0, 0, item, query), *p.near.at<std::int32_t>(0, 1, item, query)};
}

// The most rows that buffers need in this call, in whole vectors. Short sentences get small buffers.
struct Capacity {
  Index span, blocks, tile, held;

  // A few queries with many keys, as in decoding, would gain nothing by holding more than a tile.
  Capacity(const Problem& p, Index queries, Index keys)
      : span(whole_vectors(queries)),
        blocks(ceil_div(span, kBlock)),
        tile(whole_vectors(std::min(kTile, keys))),
        held(std::max(tile, std::min({kHeld, keys, 4 * p.queries()}))) {}
};

// A span's place in the call.
struct Origin {
  Index item = -1, head = 0, kv_head = 0;
  Index first = 0, count = 0;  // of queries
};

struct Span : Origin {
  HeadTables tables, positions;
  Dropout dropout;
  alignas(64) std::uint32_t row_keys[kSpan];

  void move_to(const Problem& p, const Tables& all_tables, const Origin& origin) {
    static_cast<Origin&>(*this) = origin;
    tables = all_tables.relations.of_head(head), positions = all_tables.positions.of_head(head);
    if (!p.seed) return;
    dropout = Dropout(p, item, head);
    for (Index i = 0; i < whole_vectors(count); ++i) row_keys[i] = dropout.row_key(first + i);
  }

  TensorRows rows_in(const View& tensor) const { return {tensor, item, head, first}; }
  Index blocks() const { return ceil_div(count, kBlock); }
  Range rows_of(Index block) const { return {block * kBlock, std::min(count, (block + 1) * kBlock)}; }
};

// A span's vectors of one kind, both as rows [query][width] and per block as columns [width][query].
template <bool Paired>
class SpanVectors {
  const Index width_;
  Buffer columns_[kBlocks];
  Operand<Paired> paired_columns_[kBlocks];

 public:
  Buffer rows;

  SpanVectors(const Capacity& capacity, Index width) : width_(width), rows(capacity.span, width) {
    for (Index block = 0; block < capacity.blocks; ++block) {
      columns_[block] = Buffer(whole_vectors(width), std::min(kBlock, capacity.span));
      paired_columns_[block] = Operand<Paired>(width, kBlock);
    }
  }

  void read(const View& tensor, const Span& span, float factor) {
    const TensorRows given = span.rows_in(tensor);
    for (Index i = 0; i < span.count; ++i) {
      const float* row = given.get(i, rows[i]);
      for (Index d = 0; d < width_; d += kLanes) store(rows[i] + d, factor * load(row + d));
    }
  }

  // Call once the rows are filled.
  void make_columns(const Span& span) {
    clear(rows.from_row(span.count), whole_vectors(span.count) - span.count, width_);
    for (Index block = 0; block < span.blocks(); ++block) {
      const Range own = span.rows_of(block);
      transpose(rows.from_row(own.start), whole_vectors(own.size()), width_, columns_[block]);
      paired_columns_[block].pair_rows(columns_[block], width_, own.size());
    }
  }

  Matrix columns(Index block) const { return columns_[block]; }
  Matrix paired_columns(Index block) const { return paired_columns_[block]; }
};

}  // namespace g2g::G2G_ISA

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
constexpr Index kTile = 96;  // keys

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

// The most rows that buffers need in this call, in whole vectors. Short sentences get small buffers.
struct Capacity {
  Index span, blocks, tile;

  explicit Capacity(const Problem& p)
      : span(whole_vectors(std::min(kSpan, p.queries()))),
        blocks(ceil_div(span, kBlock)),
        tile(whole_vectors(std::min(kTile, p.keys()))) {}
};

// Where a span starts. The spans of a call are numbered by item, then head, then position.
struct Origin {
  Index item, head, kv_head, first;

  static Index per_head(const Problem& p) { return ceil_div(p.queries(), kSpan); }
  static Index total(const Problem& p) { return p.batch() * p.heads() * per_head(p); }

  static Origin of(const Problem& p, Index number) {
    const Index stream = number / per_head(p), head = stream % p.heads();
    return {stream / p.heads(), head, head / p.group(), number % per_head(p) * kSpan};
  }
};

struct Span : Origin {
  Index count;  // of queries
  HeadTables tables, positions;
  Dropout dropout;
  alignas(64) std::uint32_t row_keys[kSpan];

  void move_to(const Problem& p, const Tables& all_tables, const Origin& origin) {
    static_cast<Origin&>(*this) = origin;
    count = std::min(kSpan, p.queries() - first);
    tables = all_tables.relations.of_head(head), positions = all_tables.positions.of_head(head);
    if (!p.seed) return;
    dropout = Dropout(p, item, head);
    for (Index i = 0; i < whole_vectors(count); ++i) row_keys[i] = dropout.row_key(first + i);
  }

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
    for (Index i = 0; i < span.count; ++i) {
      const float* row = float_row(tensor, span.item, span.head, span.first + i, rows[i]);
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

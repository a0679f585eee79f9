// The scores of a span, patch by patch: the half of the work that forward and backward share.
#pragma once

#include "cpu/context.h"
#include "cpu/positions.h"

namespace g2g::G2G_ISA {

// Labels is EdgeList or LabelTiles.
template <bool Paired, class Labels>
class Scorer : protected Context {
  const Tables& tables_;
  Operand<Paired> paired_keys_;

 protected:
  const std::unique_ptr<Positions> positions;  // may be absent
  Labels labels;
  SpanVectors<Paired> queries;  // scaled, and folded with label 0 by an EdgeList
  Matrix keys, values;          // the current tile
  Buffer scores;                // the current patch, [key][query]
  std::uint32_t column_keys[kTile];

  Scorer(const Problem& problem, const Capacity& most, const Tables& tables, bool is_backward)
      : Context(problem, most, is_backward),
        tables_(tables),
        paired_keys_(capacity.tile, p.key_size()),
        positions(p.runs.count() ? new Positions(*this) : nullptr),
        labels(*this, positions.get()),
        queries(capacity, p.key_size()),
        scores(capacity.tile, std::min(kBlock, capacity.span)) {}

  void begin_span(const Origin& origin) {
    span.move_to(p, tables_, origin);
    visibility.begin_span();
    key_rows.begin_span();
    labels.begin_span(queries);
    if (positions) positions->begin_span();
  }

  void begin_tile(Range tile) {
    key_rows.hold(tile);
    keys = key_rows.keys(tile), values = key_rows.values(tile);
    paired_keys_.pair_columns(keys, tile.size(), p.key_size());
    labels.begin_tile(tile, keys);
    if (positions) positions->begin_tile(tile, visibility.rows_meeting(tile), keys);
    for (Index j = 0; p.seed && j < tile.size(); ++j)
      column_keys[j] = span.dropout.column_key(tile.start + j);
  }

  // Queues the keys and values that follow this tile. Returns true once, shortly before the span ends,
  // having also queued the first rows that the next span reads.
  bool look_past(Range tile, const Origin& next) {
    const Range all = visibility.keys();
    lookahead.next_tile.clear();
    if (!key_rows.holds(tile.stop))
      for (const View* tensor : {&p.key, &p.value})
        lookahead.next_tile.add(*tensor, span.item, span.kv_head, tile.stop,
                                std::min(kTile, all.stop - tile.stop));
    constexpr Index kLeadTiles = 4;
    if (ceil_div(all.stop - tile.start, kTile) != std::min(kLeadTiles, ceil_div(all.size(), kTile)))
      return false;
    const Range coming{near_keys(p, next.item, next.first).start,
                       near_keys(p, next.item, next.first + next.count - 1).stop};
    lookahead.next_span.clear();
    lookahead.next_span.add(p.query, next.item, next.head, next.first, next.count);
    if (!key_rows.serves(next) || !key_rows.holds(coming.start))
      for (const View* tensor : {&p.key, &p.value})
        lookahead.next_span.add(*tensor, next.item, next.kv_head, coming.start,
                                key_rows.fits(coming) ? std::min(kSpan, coming.size()) : kTile);
    return true;
  }

  void score(const Patch& patch) {
    multiply<Paired, kPlain>(paired_keys_.from_row(patch.in_tile), queries.paired_columns(patch.block),
                             patch.keys.size(), patch.rows.size(), p.key_size(),
                             into(scores).fetching(lookahead));
    if (positions) positions->adjust_scores(patch, scores);
    labels.adjust_scores(patch, scores);
    visibility.apply(patch, scores);
  }
};

}  // namespace g2g::G2G_ISA

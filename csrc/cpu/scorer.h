// The scores of a span, patch by patch: the half of the work that forward and backward share.
#pragma once

#include "cpu/positions.h"
#include "cpu/visibility.h"

namespace g2g::G2G_ISA {

// Labels is EdgeList or LabelTiles.
template <bool Paired, class Labels>
class Scorer {
  const Tables& tables_;
  Operand<Paired> paired_keys_;

 protected:
  const Problem& p;
  const Capacity capacity;
  Span span;
  Visibility visibility;
  const std::unique_ptr<Positions> positions;  // may be absent
  Labels labels;
  SpanVectors<Paired> queries;  // scaled, and folded with label 0 by an EdgeList
  Buffer keys, values;          // the current tile
  Buffer scores;                // the current patch, [key][query]
  std::uint32_t column_keys[kTile];
  Lookahead lookahead;

  Scorer(const Problem& problem, const Tables& tables, bool for_backward)
      : tables_(tables),
        paired_keys_(Capacity(problem).tile, problem.key_size()),
        p(problem),
        capacity(p),
        visibility(p, span),
        positions(p.runs.count() ? new Positions(p, span, capacity, for_backward) : nullptr),
        labels(p, span, visibility, positions.get(), for_backward),
        queries(capacity, p.key_size()),
        keys(capacity.tile, p.key_size()),
        values(capacity.tile, p.value_size()),
        scores(capacity.tile, kBlock) {}

  void begin_span(const Origin& origin) {
    span.move_to(p, tables_, origin);
    visibility.begin_span();
    labels.begin_span(queries);
    if (positions) positions->begin_span();
  }

  void begin_tile(Range tile) {
    visibility.read_tile(p.key, tile, keys);
    visibility.read_tile(p.value, tile, values);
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
    for (const View* tensor : {&p.key, &p.value})
      lookahead.next_tile.add(*tensor, span.item, span.kv_head, tile.stop,
                              std::min(kTile, all.stop - tile.stop));
    constexpr Index kLeadTiles = 4;
    if (ceil_div(all.stop - tile.start, kTile) != std::min(kLeadTiles, ceil_div(all.size(), kTile)))
      return false;
    const Index start = p.near ? *p.near.template at<std::int32_t>(0, 0, next.item, next.first) : 0;
    lookahead.next_span.clear();
    lookahead.next_span.add(p.query, next.item, next.head, next.first, kSpan);
    for (const View* tensor : {&p.key, &p.value})
      lookahead.next_span.add(*tensor, next.item, next.kv_head, start, kTile);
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

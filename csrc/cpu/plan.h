// Cuts a call into units of work.
//
// A span is a run of one head's queries. It ends where a segment does, so that little of a tile is masked.
// A piece is a run of spans that shares no key with any other: a whole item, or, in a row of packed
// sentences, one of them. Work goes piece by piece, since a model stores all heads of a token side by side.
#pragma once

#include <vector>

#include "cpu/span.h"

namespace g2g::G2G_ISA {

struct Piece {
  Index item;
  Range keys;
  Range spans;  // in the plan's list
  Index cost_before;
};

class Plan {
  static constexpr Index kShort = 32;  // Segments share a span up to this many queries.

  const Problem& p_;
  std::vector<Range> spans_;  // their queries, the same for all heads
  std::vector<Piece> pieces_;
  Index longest_span_ = 0, longest_piece_ = 0, cost_ = 0;

  // In a label matrix any far pair may be an edge.
  bool has_segments() const { return p_.near && !p_.label_matrix; }

  bool starts_segment(Index item, Index query) const {
    return query == p_.queries() || (has_segments() && near_keys(p_, item, query).start == query);
  }

  // The last border within kShort queries, or else the first one, or else as far as a span reaches.
  Index span_stop(Index item, Index start) const {
    const Index limit = std::min(start + kSpan, p_.queries());
    for (Index stop = std::min(start + kShort, limit); stop > start; --stop)
      if (starts_segment(item, stop)) return stop;
    for (Index stop = start + kShort + 1; stop < limit; ++stop)
      if (starts_segment(item, stop)) return stop;
    return limit;
  }

  void add_spans(Index item) {
    for (Index start = 0; start < p_.queries(); start = spans_.back().stop) {
      spans_.push_back({start, span_stop(item, start)});
      longest_span_ = std::max(longest_span_, spans_.back().size());
    }
  }

  // Whether these tokens have no edge to any other.
  bool is_closed(Index item, Range tokens) const {
    if (!p_.row_start) return true;
    const std::int32_t *start = p_.edges_from(item, 0), *col = p_.edge_col.at<std::int32_t>(0, 0, 0);
    return std::all_of(col + start[tokens.start], col + start[tokens.stop],
                       [=](Index j) { return tokens.start <= j && j < tokens.stop; });
  }

  void add_piece(Index item, Range keys, Range spans) {
    pieces_.push_back({item, keys, spans, cost_});
    longest_piece_ = std::max(longest_piece_, keys.size());
    cost_ += keys.size() * (std::min(keys.size(), kHeld) + kBlock);
  }

  // A piece for each segment, or for those that share a span, if all are short and no edge joins two.
  bool add_segments(Index item, Range spans) {
    std::vector<Range> groups;  // of spans
    for (Index s = spans.start; s < spans.stop; ++s) {
      if (groups.empty() || starts_segment(item, spans_[s].start)) groups.push_back({s, s});
      ++groups.back().stop;
    }
    const auto tokens = [&](Range group) {
      return Range{spans_[group.start].start, spans_[group.stop - 1].stop};
    };
    for (const Range group : groups)
      if (tokens(group).size() > kHeld || !is_closed(item, tokens(group))) return false;
    for (const Range group : groups) add_piece(item, tokens(group), group);
    return true;
  }

 public:
  enum Cuts { kItems, kSegments };

  Plan(const Problem& p, Cuts cuts) : p_(p) {
    for (Index item = 0; item < p.batch(); ++item) {
      const Index first = spans_.size();
      add_spans(item);
      const Range spans{first, static_cast<Index>(spans_.size())};
      if (cuts == kItems || !has_segments() || !add_segments(item, spans))
        add_piece(item, {0, p.keys()}, spans);
    }
  }

  Capacity capacity() const { return Capacity(p_, longest_span_, longest_piece_); }
  Index longest_piece() const { return longest_piece_; }
  Index pieces() const { return pieces_.size(); }
  const Piece& piece(Index number) const { return pieces_[number]; }

  // The spans of all heads are numbered by piece, then head, then position.
  Index spans() const { return spans_.size() * p_.heads(); }

  Origin origin(Index number) const {
    const Piece& piece = *--std::ranges::upper_bound(
        pieces_, number, {}, [&](const Piece& each) { return each.spans.start * p_.heads(); });
    number -= piece.spans.start * p_.heads();
    const Index head = number / piece.spans.size();
    const Range queries = spans_[piece.spans.start + number % piece.spans.size()];
    return {piece.item, head, head / p_.group(), queries.start, queries.size()};
  }

  // With each piece cut into `slices`, the slice at which this share of the whole cost has been spent.
  Index slice_at(Index numerator, Index denominator, Index slices) const {
    const Index spent = cost_ * slices * numerator / denominator;
    const auto next = std::ranges::upper_bound(pieces_, spent / slices, {}, &Piece::cost_before);
    const Index before = next[-1].cost_before,
                own = (next == pieces_.end() ? cost_ : next->cost_before) - before;
    return (next - pieces_.begin() - 1) * slices + (spent - before * slices) / own;
  }
};

}  // namespace g2g::G2G_ISA

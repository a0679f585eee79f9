// Chu-Liu-Edmonds in O(n^2), by growing a path and contracting the cycles that close on it.
//
// A *group* is a word or a contracted cycle. The path is a stack of groups, each headed by a word of the
// next. The top group takes its best entering arc. If the head is a new word, that is pushed. If it is on the
// path, the groups from there up are a cycle and are merged, two at a time. Otherwise it already hangs from
// the root, and now the whole path does. Undoing the merges in reverse leaves one arc per word.
//
// Words get *positions* in the order they are pushed. A group is then a range of positions, so there is no
// union-find. Only rows are merged, never columns, so every pass runs along contiguous memory.
#pragma once

#include <bit>
#include <memory>
#include <optional>
#include <type_traits>

#include "mst/greedy.h"

namespace g2g::mst {

// A group's *lead* is how far its best arc from the root is ahead of its best other arc. It takes the root
// arc if its lead reaches a *penalty*, which gives the best tree when all root arcs score that much less. If
// that tree has one root arc, it is also the best such tree without the penalty.
enum class RootRule {
  // No penalty.
  kAny,
  // The penalty rises to the lead of the first group to take a root arc, which leaves every choice so far
  // valid. A parser's other groups seldom lead by more. If one does, decoding starts again from it.
  kLeader,
  // An infinite penalty, for the best of the trees with the fewest root arcs. It contracts every word.
  kFewest,
};

template <class Score>
class Contraction {
  using Choice = typename Greedy<Score>::Choice;

 public:
  struct Result {
    int unreachable_word;  // 0 if there is none, and only then are heads written.
    int root_arcs;
  };

  explicit Contraction(int max_nodes)
      : numbers_(node_numbers<double>(max_nodes)),
        positions_(max_nodes),
        arcs_(max_nodes),
        path_(max_nodes),
        merges_(max_nodes),
        scale_(0.25 / std::bit_ceil(static_cast<unsigned>(max_nodes))) {}

  // Paths start at `first_word`. Any gives a best tree, but the word on the root saves starting again.
  template <int kLanes>
  [[gnu::always_inline]] Result solve(const Sentence<Score> sentence, const Choice* choices, bool single_root,
                                      int first_word, int64_t* heads) {
    if constexpr (kLanes > 1) {
      if (sentence.words < kLanes)
        return solve<kLanes / 2>(sentence, choices, single_root, first_word, heads);
    }
    Plan plan{single_root ? RootRule::kLeader : RootRule::kAny, Lead{0, 0}, first_word,
              sentence.words / 2 + 2};
    for (int attempts = 0;; ++attempts) {
      if (attempts == kLeaderAttempts) plan.give_up_on_leaders();
      if (const auto result = attempt<kLanes>(sentence, choices, plan, heads)) return *result;
    }
  }

 private:
  static constexpr int kUnseen = std::numeric_limits<int>::max();
  static constexpr int kMaxLanes = 4;
  static constexpr int kLeaderAttempts = 3;

  struct Arc {
    int dependent, head;
  };

  // An arc's *gain* is its score less the gains of the arcs that it displaces inside the group. For the root
  // the two are kept apart, so that root scores far larger than the rest do not swamp the difference.
  struct RootArc {
    int dependent;
    double score, displaced;
  };

  // A difference, likewise kept in two parts.
  struct Lead {
    double root_score, others;

    double over(const Lead& rival) const { return (root_score - rival.root_score) - (others - rival.others); }
  };

  struct Plan {
    RootRule rule;
    Lead penalty;
    int first_word;
    int spare_merges;  // All that kLeader may make, which bounds the work lost by starting again.

    void give_up_on_leaders() {
      rule = RootRule::kFewest;
      penalty = {0, -kInf};
    }
  };

  // The best arc from one head into a group is a gain and a dependent. A head inside the group has gain +inf,
  // which survives every merge. A group's row holds these vectors for one slot after another.
  template <int kLanes>
  struct Entries {
    Vec<double, kLanes> gains, dependents;
  };

  struct Group {
    int first;     // Its first position, under which arcs_ keeps its chosen arc.
    double gain;   // Of that arc.
    RootArc root;  // Its best arc from the root.
    double* row;   // Null for a word, whose row is read from the scores.
  };

  struct Merge {
    int lower, upper;  // First positions.
    Arc lower_arc;
  };

  // Gains are doubles. Double scores shrink by a power of two, which is exact, so that sums of the type's
  // extremes stay finite.
  template <class T>
  auto shrink(T scores) const {
    return std::is_same_v<Score, double> ? scores * scale_ : scores;
  }
  double widen(Score score) const { return shrink(static_cast<double>(score)); }

  // Gives no result if decoding has to start again, and then leaves a plan for that.
  template <int kLanes>
  [[gnu::always_inline]] std::optional<Result> attempt(const Sentence<Score> sentence, const Choice* choices,
                                                       Plan& plan, int64_t* heads) {
    std::fill_n(positions_.data() + 1, sentence.words, kUnseen);
    int seen = 0, merged = 0, root_arcs = 0;
    const auto group_of = [&](int word) {
      positions_[word] = seen;
      arcs_[seen] = {word, choices[word].head};
      const RootArc root{word, widen(sentence.row(word)[0]), 0};
      return Group{seen++, widen(choices[word].score), root, nullptr};
    };

    for (int start = plan.first_word, next = 1; seen < sentence.words; start = next++) {
      if (positions_[start] != kUnseen) continue;
      const int rooted = seen;  // Earlier positions hang from the root.
      Group* top = path_.data();
      *top = group_of(start);
      rows_in_use_ = 0;
      while (true) {
        const RootArc& root = top->root;
        const Lead lead{root.score, root.displaced + top->gain};
        const double margin = lead.over(plan.penalty);
        const bool has_leader = plan.rule == RootRule::kLeader && root_arcs > 0;
        if (top->gain == -kInf || (has_leader ? margin > 0 : margin >= 0)) {
          if (root.score == -kInf) return Result{root.dependent, root_arcs};
          if (plan.rule == RootRule::kLeader) {
            plan.penalty = lead;
            plan.first_word = root.dependent;
            if (has_leader) return std::nullopt;
          }
          ++root_arcs;
          arcs_[top->first] = {root.dependent, 0};
          break;
        }
        const int head = arcs_[top->first].head, position = positions_[head];
        if (position < rooted) break;
        if (position == kUnseen) *++top = group_of(head);
        for (; position < top->first; --top) {
          if (plan.rule == RootRule::kLeader && plan.spare_merges-- == 0) {
            plan.give_up_on_leaders();
            if (root_arcs > 0) return std::nullopt;
          }
          Group& lower = top[-1];
          merges_[merged++] = {lower.first, top->first, arcs_[lower.first]};
          merge<kLanes>(sentence, lower, *top, /*closes_cycle=*/position >= lower.first);
        }
      }
    }

    while (merged > 0) undo(merges_[--merged]);
    for (int position = 0; position < seen; ++position)
      heads[arcs_[position].dependent] = arcs_[position].head;
    return Result{0, root_arcs};
  }

  // Makes `lower` the union of the two groups at the top of the path.
  template <int kLanes>
  [[gnu::always_inline]] void merge(const Sentence<Score> sentence, Group& lower, const Group& upper,
                                    bool closes_cycle) {
    using V = Vec<double, kLanes>;
    const V inf = splat<double, kLanes>(kInf);
    const double* numbers = numbers_.data();
    double* const row = lower.row ? lower.row : upper.row ? upper.row : new_row();
    rows_in_use_ -= lower.row && upper.row;

    // Calls `use` with a reader of the group's entries, so that no loop has to ask which kind it is.
    const auto with_reader = [&](const Group& group, auto use) __attribute__((always_inline)) {
      const V displaced = splat<double, kLanes>(group.gain);
      if (const double* own = group.row) {
        return use([=](int64_t, int64_t slot, V) {
          return Entries<kLanes>{load<kLanes>(own + 2 * slot) - displaced,
                                 load<kLanes>(own + 2 * slot + kLanes)};
        });
      }
      const Score* scores = sentence.row(group.root.dependent);
      const V word = splat<double, kLanes>(numbers[group.root.dependent]);
      return use([=, this](int64_t first_head, int64_t, V heads) {
        sentence.prefetch_ahead(scores + first_head);
        const V gains = shrink(load_as_double<kLanes>(scores + first_head)) - displaced;
        return Entries<kLanes>{heads == word ? inf : gains, word};
      });
    };

    Argmax<double, kLanes> best;
    with_reader(lower, [&](auto read_lower) __attribute__((always_inline)) {
      with_reader(upper, [&](auto read_upper) __attribute__((always_inline)) {
        sentence.template for_each_vector<kLanes>([&](int64_t first_head, int64_t slot) {
          const V heads = load<kLanes>(numbers + first_head);
          const auto a = read_lower(first_head, slot, heads), b = read_upper(first_head, slot, heads);
          const V gains = a.gains > b.gains ? a.gains : b.gains;
          store(row + 2 * slot, gains);
          store(row + 2 * slot + kLanes, b.gains > a.gains ? b.dependents : a.dependents);
          best.offer(gains == inf ? -inf : gains, heads);
        });
      });
    });

    lower.root.displaced += lower.gain;
    const double displaced = upper.root.displaced + upper.gain;
    if (upper.root.score - lower.root.score > displaced - lower.root.displaced) {
      lower.root = {upper.root.dependent, upper.root.score, displaced};
    }
    lower.row = row;

    if (closes_cycle) {
      const auto [gain, head] = best.result();
      const int slot = sentence.template slot_of<kLanes>(std::max(head, 1));
      lower.gain = gain;
      arcs_[lower.first] = {static_cast<int>(row[2 * slot - slot % kLanes + kLanes]), head};
    } else {  // Part of a cycle keeps the cycle's own arc, which displaces only itself.
      lower.gain = 0;
      arcs_[lower.first] = arcs_[upper.first];
    }
  }

  // The half that the union's arc enters takes that arc, and the other half has its own again.
  void undo(const Merge& merge) {
    const Arc entering = arcs_[merge.lower];
    const bool enters_upper = positions_[entering.dependent] >= merge.upper;
    arcs_[merge.lower] = merge.lower_arc;
    arcs_[enters_upper ? merge.upper : merge.lower] = entering;
  }

  // Rows come and go in stack order and are kept for later sentences. A few suffice for most scores.
  double* new_row() {
    if (rows_in_use_ == rows_.size()) rows_.emplace_back(new double[2 * (numbers_.size() + kMaxLanes)]);
    return rows_[rows_in_use_++].get();
  }

  std::vector<double> numbers_;
  std::vector<int> positions_;  // By word.
  std::vector<Arc> arcs_;       // By position.
  std::vector<Group> path_;
  std::vector<Merge> merges_;
  std::vector<std::unique_ptr<double[]>> rows_;
  size_t rows_in_use_ = 0;
  double scale_;
};

}  // namespace g2g::mst

// Each word's best head, in one pass over the scores. For a trained parser that is usually the tree.
#pragma once

#include <bit>

#include "mst/sentence.h"
#include "mst/simd.h"

namespace g2g::mst {

template <class Score>
class Greedy {
 public:
  // A word's best arc from another word. The score is -inf if it has none.
  struct Choice {
    Score score;
    int head;
  };

  explicit Greedy(int max_nodes)
      : numbers_(node_numbers<Score>(max_nodes)), choices_(max_nodes), ancestors_(max_nodes) {}

  // False if a score is NaN or +inf.
  template <int kLanes>
  [[gnu::always_inline]] bool scan(const Sentence<Score> sentence) {
    if constexpr (kLanes > 1) {
      if (sentence.words < kLanes) return scan<kLanes / 2>(sentence);
    }
    using V = Vec<Score, kLanes>;
    const V inf = splat<Score, kLanes>(kInf);
    auto valid = V{} < inf;
    for (int word = 1; word <= sentence.words; ++word) {
      const Score* row = sentence.row(word);
      const V itself = splat<Score, kLanes>(numbers_[word]);
      Argmax<Score, kLanes> best;
      sentence.template for_each_vector<kLanes>([&](int64_t first_head, int64_t) {
        sentence.prefetch_ahead(row + first_head);
        const V heads = load<kLanes>(&numbers_[first_head]);
        const V scores = heads == itself ? -inf : load<kLanes>(row + first_head);
        valid &= scores < inf;
        best.offer(scores, heads);
      });
      if (!(row[0] < inf[0])) return false;
      const auto [score, head] = best.result();
      choices_[word] = {score, head};
    }
    return reduce<kLanes>(valid, [](auto a, auto b) { return a & b; })[0];
  }

  // Gives each word its choice, or the root where that is no worse. Returns the number of root arcs.
  int attach(const Sentence<Score> sentence, int64_t* heads) {
    int root_arcs = 0;
    for (int word = 1; word <= sentence.words; ++word) {
      const Score from_root = sentence.row(word)[0];
      const bool to_root = from_root >= choices_[word].score;
      root_arcs += to_root;
      heads[word] = ancestors_[word] = choices_[word].head * !to_root;
      if (std::max(from_root, choices_[word].score) == -kInf) ancestors_[word] = word;
    }
    return root_arcs;
  }

  // Whether the attached heads are a tree. Pointer doubling takes more steps than following each chain, but
  // has no branch to mispredict at every word.
  bool all_reach_root(unsigned words) {
    for (int round = std::bit_width(words); round >= 0; --round) {
      int stragglers = 0;
      for (unsigned word = 1; word <= words; ++word)
        stragglers |= ancestors_[word] = ancestors_[ancestors_[word]];
      if (!stragglers) return true;
    }
    return false;
  }

  // The word that would lose most by leaving the root.
  int keenest_on_root(const Sentence<Score> sentence) const {
    int keenest = 1;
    Score most = 0;
    for (int word = 1; word <= sentence.words; ++word) {
      const Score loss = sentence.row(word)[0] - choices_[word].score;
      keenest = loss > most ? word : keenest;
      most = loss > most ? loss : most;
    }
    return keenest;
  }

  const Choice* choices() const { return choices_.data(); }

 private:
  std::vector<Score> numbers_;
  std::vector<Choice> choices_;
  std::vector<int> ancestors_;  // The root is its own, and so is a word with no permitted head.
};

}  // namespace g2g::mst

// The relation tables and their gradients, with rows padded to whole vectors.
#pragma once

#include "cpu/matrix.h"

namespace g2g::G2G_ISA {

// One head's five tables, [L, width] each. A table that was not given is a null matrix.
struct HeadTables {
  Matrix key, query, value, bias, gate;
};

class Tables {
  const Problem& p_;
  Buffer own_[kTerms];
  Matrix rows_[kTerms];       // [1 or H, labels, width], flattened
  Index per_head_[kTerms]{};  // rows from one head's table to the next; 0 if the heads share it

  Index count(int term) const { return p_.tables[term].size[1] * p_.num_labels; }

  void allocate(int term) {
    rows_[term] = own_[term] = Buffer(count(term), p_.tables[term].size[3]);
    per_head_[term] = p_.tables[term].size[1] > 1 ? p_.num_labels : 0;
  }

 public:
  enum Content { kValues, kZeros };

  // Rows beyond the graph's largest label are left out.
  Tables(const Problem& p, Content content) : p_(p) {
    for (int term = 0; term < kTerms; ++term) {
      const View& table = p.tables[term];
      if (!table) continue;
      if (content == kZeros) {
        allocate(term);
        clear(rows_[term], count(term), table.size[3]);
      } else if (term == kBias || is_matrix(table)) {
        rows_[term] = {table.at<float>(0, 0, 0), table.size[3]};
        per_head_[term] = table.size[1] > 1 ? table.size[2] : 0;
      } else {
        allocate(term);
        for (Index r = 0; r < count(term); ++r)
          read_row(table.at(0, r / p.num_labels, r % p.num_labels), table.dtype, table.size[3],
                   rows_[term][r]);
      }
    }
  }

  HeadTables of_head(Index head) const {
    const auto pick = [&](Term term) { return rows_[term].from_row(head * per_head_[term]); };
    return {pick(kKey), pick(kQuery), pick(kValue), pick(kBias), pick(kGate)};
  }

  void add_to(const View (&totals)[kTerms]) const {
    for (int term = 0; term < kTerms; ++term)
      for (Index r = 0; totals[term] && r < count(term); ++r) {
        float* total = totals[term].at<float>(0, r / p_.num_labels, r % p_.num_labels);
        for (Index c = 0; c < totals[term].size[3]; ++c) total[c] += rows_[term][r][c];
      }
  }
};

}  // namespace g2g::G2G_ISA

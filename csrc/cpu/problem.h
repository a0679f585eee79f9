// One attention call as pointers and strides: what the binding hands to a kernel.
#pragma once

#include <cstdint>

#include "cpu/runs.h"

namespace g2g {

using Index = std::int64_t;

enum class DType { float32, bfloat16, boolean, uint8, int32, int64 };

// Up to four dimensions, aligned to the right. Strides count bytes, and are 0 where a size is 1.
struct View {
  char* data = nullptr;
  DType dtype = DType::float32;
  Index size[4] = {}, stride[4] = {};

  explicit operator bool() const { return data != nullptr; }
  Index row_bytes() const { return size[3] * stride[3]; }

  template <class T = char>
  T* at(Index a, Index b, Index c, Index d = 0) const {
    return reinterpret_cast<T*>(data + a * stride[0] + b * stride[1] + c * stride[2] + d * stride[3]);
  }
};

enum Term { kKey, kQuery, kValue, kBias, kGate, kTerms };

struct Problem {
  View query, key, value;  // [B, H, Nq, D], [B, Hkv, Nk, D], [B, Hkv, Nk, Dv]
  View out, stats;         // [B, H, Nq, Dv]; [B, H, Nq, 2]: each row's top score and 1 / its sum of weights
  View tables[kTerms];     // float32 [1 or H, L, width]
  View row_start, edge_col, edge_label;  // the graph as an edge list,
  View label_matrix;                     // or as [1 or B, Nq, Nk]
  Index num_labels;                      // the graph's largest label + 1
  View position_tables[kTerms];          // float32 [1 or H, T, width]; never a gate
  Runs runs;                             // of the positions' labels; none without positions
  View key_mask;                         // [B, H, 1, Nk]; the keys that it hides are never read
  View pair_mask;                        // [B, H, Nq, Nk]
  View near;                             // int32 [2, 1 or B, N]: the range of keys near each query
  bool edges_only;                       // no key is near
  bool is_causal;
  float scale;
  View seed;  // int64 [2]; absent without dropout
  std::uint32_t drop_threshold;
  float keep_scale;

  Index batch() const { return query.size[0]; }
  Index heads() const { return query.size[1]; }
  Index kv_heads() const { return key.size[1]; }
  Index group() const { return heads() / kv_heads(); }
  Index queries() const { return query.size[2]; }
  Index keys() const { return key.size[2]; }
  Index key_size() const { return key.size[3]; }
  Index value_size() const { return value.size[3]; }

  // Where the edges of this query and of the following ones start. All items may share one graph.
  const std::int32_t* edges_from(Index item, Index query) const {
    const bool is_shared = row_start.size[3] == queries() + 1;
    return row_start.at<std::int32_t>(0, 0, 0, (is_shared ? 0 : item * queries()) + query);
  }
};

struct Gradients {
  View out, query, key, value;
  View tables[kTerms], position_tables[kTerms];  // zeroed by the caller
  View mask;                                     // the same; contiguous, and absent if it is not wanted
};

// The entry points of one instruction set.
struct Kernel {
  void (*forward)(const Problem&, int threads);
  void (*backward)(const Problem&, const Gradients&, int threads);
  double (*saturate_fma)(Index rounds, int threads);  // Returns the floating-point operations done.
};

}  // namespace g2g

// How threads share the work. A lane holds 8 channels, a team of lanes holds one head's vector, and the teams
// of a warp take neighbouring heads of the same edge. All of a warp thus follows one edge list without
// diverging, and reads one table row at once if the heads share it. With D = 64 a warp is 4 teams of 8.
//
// Every sum here has a fixed order, and no kernel uses atomics, so results repeat bit for bit.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "cuda/problem.h"

namespace g2g::cuda {

inline constexpr int kWarpSize = 32, kWarps = 4, kThreads = kWarps * kWarpSize;
inline constexpr int kSliceWidth = kMaxWidth / kWarpSize;
inline constexpr unsigned kAllLanes = ~0u;

__device__ inline int lane_index() { return threadIdx.x % kWarpSize; }
__device__ inline int warp_index() { return threadIdx.x / kWarpSize; }

__host__ __device__ constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

// Which channels of which head a lane holds. A team beyond the last head idles: its channels lie beyond
// every width, so it adds and writes nothing.
struct Place {
  int item, head, channel;

  __device__ bool leads_team() const { return channel == 0; }
  __device__ bool is_within(int width) const { return channel < width; }
  __device__ Place clamped(int width) const { return {item, head, is_within(width) ? channel : 0}; }
  __device__ Place at_head(int other) const { return {item, other, channel}; }
  __device__ Place at_item(int other) const { return {other, head, channel}; }
};

class Teams {
 public:
  explicit Teams(const Problem& p)
      : log2_lanes_(std::bit_width((std::max(p.query.width, p.value.width) - 1u) / kSliceWidth)) {}

  // The grid's y: each block takes as many heads as a warp has teams.
  int head_groups(int heads) const { return static_cast<int>(ceil_div(heads, kWarpSize >> log2_lanes_)); }

  __device__ Place place(int item, int heads) const {
    const int head = (blockIdx.y * kWarpSize + lane_index()) >> log2_lanes_;
    if (head >= heads) return {item, heads - 1, kMaxWidth};
    return {item, head, (lane_index() & (lanes() - 1)) * kSliceWidth};
  }

  __device__ bool is_first() const { return lane_index() < lanes(); }

  // Over the lanes of each team. All of them get the same bits.
  __device__ float sum_within(float x) const {
#pragma unroll
    for (int step = 1; step < kWarpSize; step *= 2)
      if (step < lanes()) x += __shfl_xor_sync(kAllLanes, x, step);
    return x;
  }

  // Over the warp's teams, channel by channel.
  __device__ float sum_across(float x) const {
    for (int step = lanes(); step < kWarpSize; step *= 2) x += __shfl_xor_sync(kAllLanes, x, step);
    return x;
  }

 private:
  __device__ int lanes() const { return 1 << log2_lanes_; }

  int log2_lanes_;
};

// A struct of 32-bit fields, as words that can be shuffled or spread over shared memory's banks.
template <class T>
struct Words {
  static_assert(sizeof(T) % 4 == 0);
  static constexpr int kCount = sizeof(T) / 4;
  std::uint32_t at[kCount];
};

template <class To, class From>
__device__ To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <class T>
__device__ T broadcast(const T& value, int source_lane) {
  auto words = bit_cast<Words<T>>(value);
#pragma unroll
  for (std::uint32_t& word : words.at) word = __shfl_sync(kAllLanes, word, source_lane);
  return bit_cast<T>(words);
}

// The broadcast shows the compiler that branches on it keep a warp together, which simplifies later shuffles.
__device__ inline int uniform_warp_index() { return broadcast(warp_index(), 0); }

extern __shared__ std::uint32_t shared_words[];

template <class Sum>
inline constexpr std::size_t kGatherBytes = sizeof(Sum) * (kThreads - kWarpSize);

// Adds the other warps' sums to those of warp 0, lane by lane. Needs kGatherBytes<Sum> of shared memory.
template <class Sum>
__device__ void gather_in_first_warp(Sum& sum) {
  constexpr int kCount = Words<Sum>::kCount;
  const auto cell = [](int warp, int word) -> std::uint32_t& {
    return shared_words[((warp - 1) * kCount + word) * kWarpSize + lane_index()];
  };
  auto words = bit_cast<Words<Sum>>(sum);
  if (warp_index() != 0) {
#pragma unroll
    for (int word = 0; word < kCount; ++word) cell(warp_index(), word) = words.at[word];
  }
  __syncthreads();
  if (warp_index() == 0) {
#pragma unroll 1
    for (int warp = 1; warp < kWarps; ++warp) {
#pragma unroll
      for (int word = 0; word < kCount; ++word) words.at[word] = cell(warp, word);
      sum += bit_cast<Sum>(words);
    }
  }
  __syncthreads();  // The next gather overwrites the cells.
}

}  // namespace g2g::cuda

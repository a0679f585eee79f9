// From what `weigh` saved of an edge to the two factors that all of its gradients have.
#pragma once

#include "cuda/row_edges.cuh"

namespace g2g::cuda {

// Into `weights`. Heads are adjacent, so the teams of a warp read one sector.
__device__ inline Index weight_offset(const Problem& p, Place place, int edge) {
  const Index first = p.graph.is_shared ? times(place.item * p.heads, p.graph.edges) : 0;
  return first + place.head + times(edge, static_cast<unsigned>(p.heads));
}

class EdgeGradient {
 public:
  __device__ EdgeGradient(const Problem& p, const Backward& backward, Place place, int edge, int row)
      : saved_(bit_cast<EdgeWeight>(
            __ldg(reinterpret_cast<const float2*>(backward.weights) + weight_offset(p, place, edge)))),
        row_mean_(__ldg(backward.row_mean + row_offset(p, place, row))) {}

  __device__ static void prefetch(const Problem& p, const Backward& backward, Place place, int edge,
                                  int row) {
    prefetch_address(backward.weights + weight_offset(p, place, edge));
    prefetch_address(backward.row_mean + row_offset(p, place, row));
  }

  // If not, its key and value may hold NaN, and must not even be multiplied by 0.
  __device__ bool counts() const { return saved_.signed_weight != 0.f; }

  __device__ float of_score() const { return fabsf(saved_.signed_weight) * (saved_.grad_weight - row_mean_); }

  __device__ float kept_weight(const Dropout& dropout) const {
    return saved_.signed_weight < 0.f ? 0.f : saved_.signed_weight * dropout.keep_scale;
  }

 private:
  EdgeWeight saved_;
  float row_mean_;
};

}  // namespace g2g::cuda

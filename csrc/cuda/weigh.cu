// Backward, before the fused pass: each edge's weight and its gradient, and their product summed by row.
#include "cuda/edge_gradient.cuh"

namespace g2g::cuda {
namespace {

struct WeighArguments {
  Backward backward;
  const RowStats* stats;
};

template <class F>
class Weigh : public RowEdges<F> {
  using Base = RowEdges<F>;
  using Base::dropout_, Base::line_, Base::p_;

 public:
  using Arguments = WeighArguments;
  using Sum = float;

  __device__ Weigh(const Problem& p, const Arguments& arguments, const Line& line)
      : Base(p, line),
        backward_(arguments.backward),

        stats_(arguments.stats[row_offset(p, line.place, line.index)]) {
    F::prefetch(backward_.grad_out, line.place, line.index);
  }

  __device__ static void skip(const Problem& p, const Arguments& arguments, const Line& line) {
    if (line.place.leads_team()) arguments.backward.row_mean[row_offset(p, line.place, line.index)] = 0.f;
  }

  __device__ Sum sum_edges(unsigned first, unsigned stop, int step) const {
    Sum sum = 0.f;
    add_edges(*this, first, stop, step, sum);
    return sum;
  }

  __device__ void add(RowEdge edge, Sum& sum) const {
    const auto grad_out = F::read_packed(backward_.grad_out, line_.place, line_.index);
    const auto [score, value] = Base::terms(edge);
    const float grad_kept = Base::team_sum(add_dot(0.f, grad_out.widened(), value), p_.value.width);
    EdgeWeight saved{};
    if (score != -INFINITY) {
      const float weight = expf(score - stats_.top) / stats_.total;
      const float kept = dropout_.factor(edge.col);
      saved = {kept == 0.f ? -weight : weight, kept * grad_kept};
      sum += weight * saved.grad_weight;
    }
    if (line_.place.leads_team()) backward_.weights[weight_offset(p_, line_.place, edge.id)] = saved;
  }

  __device__ void finish(Sum sum) const {
    if (line_.place.leads_team()) backward_.row_mean[row_offset(p_, line_.place, line_.index)] = sum;
  }

 private:
  const Backward& backward_;

  const RowStats stats_;
};

}  // namespace

void weigh(const Problem& p, const Backward& backward, const RowStats* stats, Stream stream) {
  walk<Weigh>("weigh the edges", p, Lines::rows(p), WeighArguments{backward, stats}, {backward.grad_out},
              stream);
}

}  // namespace g2g::cuda

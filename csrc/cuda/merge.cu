// Forward: the softmax over each row's edges, merged into that of the fused pass by log-sum-exp.
#include "cuda/row_edges.cuh"

namespace g2g::cuda {
namespace {

// Attention over some of a row's keys, before the division by `total`.
struct Softmax {
  float top = -INFINITY, total = 0.f;
  Slice values{};

  // Takes in other keys, whose sum of weighted values is `factor * vector`.
  __device__ void add(RowStats other, float factor, const Slice& vector) {
    // One side keeps its scale, so one exponential serves. A NaN on either side reaches `total`.
    const bool rises = other.top > top;
    const float shrink = other.top == top ? 1.f : expf(-fabsf(other.top - top));
    const float own_share = rises ? shrink : 1.f, other_share = rises ? 1.f : shrink;
    top = rises ? other.top : top;
    total = own_share * total + other_share * other.total;
    values = own_share * values + other_share * factor * vector;
  }

  __device__ void operator+=(const Softmax& other) { add({other.top, other.total}, 1.f, other.values); }
};

struct MergeArguments {
  Rows out;
  RowStats* stats;
};

template <class F>
class Merge : public RowEdges<F> {
  using Base = RowEdges<F>;
  using Base::dropout_, Base::line_;

 public:
  using Arguments = MergeArguments;
  using Sum = Softmax;

  __device__ Merge(const Problem& p, const Arguments& arguments, const Line& line)
      : Base(p, line), out_(arguments.out), stats_(arguments.stats + row_offset(p, line.place, line.index)) {
    F::prefetch(out_, line.place, line.index);
    prefetch_address(stats_);
  }

  __device__ static void skip(const Problem&, const Arguments&, const Line&) {}

  __device__ Sum sum_edges(unsigned first, unsigned stop, int step) const {
    Sum sum;
    add_edges(*this, first, stop, step, sum);
    return sum;
  }

  __device__ void add(RowEdge edge, Sum& sum) const {
    const auto [score, value] = Base::terms(edge);
    if (score != -INFINITY) sum.add({score, 1.f}, dropout_.factor(edge.col), value);
  }

  __device__ void finish(Sum sum) const {
    const RowStats plain = line_.place.is_within(kMaxWidth) ? *stats_ : RowStats{};
    const Slice plain_out = F::read_for_update(out_, line_.place, line_.index);
    __syncwarp();  // The whole team has read the stats that its leader overwrites.
    if (sum.total == 0.f) return;
    sum.add(plain, plain.total, plain_out);
    F::write(out_, line_.place, line_.index, 1.f / sum.total * sum.values);
    if (line_.place.leads_team()) *stats_ = {sum.top, sum.total};
  }

 private:
  const Rows& out_;
  RowStats* const stats_;
};

}  // namespace

void merge(const Problem& p, const Rows& out, RowStats* stats, Stream stream) {
  walk<Merge>("merge the edges", p, Lines::rows(p), MergeArguments{out, stats}, {out}, stream);
}

}  // namespace g2g::cuda

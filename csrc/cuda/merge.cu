// Forward: the softmax over each row's edges, merged into that of the fused pass by log-sum-exp.
#include "cuda/row_edges.cuh"

namespace g2g::cuda {
namespace {

// Attention over some of a row's keys, before the division by `total`.
struct Softmax {
  float top = -INFINITY, total = 0.f;
  Slice values{};

  __device__ Softmax& operator+=(const Softmax& other) {
    // One side keeps its scale, so one exponential serves. A NaN on either side reaches `total`.
    const bool rises = other.top > top;
    const float shrink = other.top == top ? 1.f : expf(-fabsf(other.top - top));
    const float own_share = rises ? shrink : 1.f, other_share = rises ? 1.f : shrink;
    top = rises ? other.top : top;
    total = own_share * total + other_share * other.total;
    values = own_share * values + other_share * other.values;
    return *this;
  }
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
      : Base(p, line),
        out_(arguments.out),
        stats_(arguments.stats + row_offset(p, line.place, line.index)),
        plain_out_(F::read_for_update(out_, line.place, line.index)),
        plain_stats_(line.place.channel < kMaxWidth ? *stats_ : RowStats{}) {}

  __device__ static void skip(const Problem&, const Arguments&, const Line&) {}

  __device__ Sum sum_edges(unsigned first, unsigned stop, int step) const {
    Sum sum;
    add_edges(*this, first, stop, step, sum);
    return sum;
  }

  __device__ void add(const typename Base::Fetched& fetched, Sum& sum) const {
    const Slice value = Base::value(fetched);
    const float score = Base::score(fetched);
    if (score != -INFINITY) sum += {score, 1.f, dropout_.factor(fetched.edge.col) * value};
  }

  __device__ void finish(Sum sum) const {
    __syncwarp();  // The whole team has read the stats that its leader overwrites.
    if (sum.total == 0.f) return;
    sum += {plain_stats_.top, plain_stats_.total, plain_stats_.total * plain_out_.widened()};
    F::write(out_, line_.place, line_.index, 1.f / sum.total * sum.values);
    if (line_.place.leads_team()) *stats_ = {sum.top, sum.total};
  }

 private:
  const Rows& out_;
  RowStats* const stats_;
  const typename F::Bits plain_out_;
  const RowStats plain_stats_;
};

}  // namespace

void merge(const Problem& p, const Rows& out, RowStats* stats, Stream stream) {
  walk<Merge>("merge the edges", p, Lines::rows(p), MergeArguments{out, stats}, {out}, stream);
}

}  // namespace g2g::cuda

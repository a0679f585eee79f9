// The edges' share of the queries' gradient, row by row.
#include "cuda/edge_gradient.cuh"

namespace g2g::cuda {
namespace {

struct QueryArguments {
  Backward backward;
  Rows grad_query;
};

template <class F>
class QueryGradient {
 public:
  using Arguments = QueryArguments;
  using Sum = Slice;

  __device__ QueryGradient(const Problem& p, const Arguments& arguments, const Line& line)
      : p_(p), arguments_(arguments), line_(line), key_place_(key_place(p, line.place)) {
    F::prefetch(arguments.grad_query, line.place, line.index);
  }

  __device__ static void skip(const Problem&, const Arguments&, const Line&) {}

  __device__ Sum sum_edges(unsigned first, unsigned stop, int step) const {
    Sum sum{};
    add_edges(*this, first, stop, step, sum);
    return sum;
  }

  __device__ RowEdge edge_at(unsigned position) const { return RowEdge::at(p_.graph, position); }

  __device__ void prefetch(RowEdge edge) const { F::prefetch(p_.key, key_place_, edge.col); }

  __device__ void add(RowEdge edge, Sum& sum) const {
    const Tables& tables = p_.tables;
    const EdgeGradient gradient(p_, arguments_.backward, line_.place, edge.id, line_.index);
    Slice key = F::read(p_.key, key_place_, edge.col);
    if (tables.gate.data) key = key * F::read_table(tables.gate, line_.place, edge.label);
    if (tables.key.data) key += F::read_table(tables.key, line_.place, edge.label);
    add_position<F>(key, p_, p_.positions.key, line_.place, line_.index, edge.col);
    if (gradient.counts()) sum += gradient.of_score() * key;
  }

  __device__ void finish(const Sum& sum) const {
    F::add_to(arguments_.grad_query, line_.place, line_.index, p_.scale * sum);
  }

 private:
  const Problem& p_;
  const Arguments& arguments_;
  const Line line_;
  const Place key_place_;
};

}  // namespace

void add_query_gradient(const Problem& p, const Backward& backward, const Rows& grad_query, Stream stream) {
  walk<QueryGradient>("add the queries' gradient", p, Lines::rows(p), QueryArguments{backward, grad_query},
                      {grad_query}, stream);
}

}  // namespace g2g::cuda

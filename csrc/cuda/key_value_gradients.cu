// The edges' share of the keys' and values' gradients, column by column, so that each has one writer.
#include "cuda/edge_gradient.cuh"

namespace g2g::cuda {
namespace {

struct KeyValueArguments {
  Backward backward;
  Rows grad_key, grad_value;
};

struct KeyValueSum {
  Slice key, value;

  __device__ KeyValueSum& operator+=(const KeyValueSum& other) {
    key += other.key, value += other.value;
    return *this;
  }
};

// A column's edges as one query head sees them.
template <class F>
struct ColumnEdges {
  using Sum = KeyValueSum;

  struct Edge {
    int id, row, label;
  };

  const Problem& p;
  const Backward& backward;
  Place place;
  int col;

  __device__ Edge edge_at(unsigned position) const {
    const int id = __ldg(p.graph.by_col + position);
    return {id, __ldg(p.graph.row_by_col + position), __ldg(p.graph.label + id)};
  }

  __device__ void prefetch(Edge edge) const {
    F::prefetch(p.query, place, edge.row);
    F::prefetch(backward.grad_out, place, edge.row);
    EdgeGradient::prefetch(p, backward, place, edge.id, edge.row);
  }

  __device__ void add(Edge edge, Sum& sum) const {
    const EdgeGradient gradient(p, backward, place, edge.id, edge.row);
    Slice folded = F::read(p.query, place, edge.row);
    if (p.tables.gate.data) folded = folded * F::read_table(p.tables.gate, place, edge.label);
    if (p.tables.query.data) folded += F::read_table(p.tables.query, place, edge.label);
    add_position<F>(folded, p, p.positions.query, place, edge.row, col);
    const Slice grad_out = F::read(backward.grad_out, place, edge.row);
    if (!gradient.counts()) return;
    sum.key += gradient.of_score() * folded;
    sum.value += gradient.kept_weight(p.dropout) * grad_out;
  }
};

// Its line's head is one of key and value.
template <class F>
class KeyValueGradients {
 public:
  using Arguments = KeyValueArguments;
  using Sum = KeyValueSum;

  __device__ KeyValueGradients(const Problem& p, const Arguments& arguments, const Line& line)
      : p_(p), arguments_(arguments), line_(line) {
    F::prefetch(arguments.grad_key, line.place, line.index);
    F::prefetch(arguments.grad_value, line.place, line.index);
  }

  __device__ static void skip(const Problem&, const Arguments&, const Line&) {}

  __device__ Sum sum_edges(unsigned first, unsigned stop, int step) const {
    Sum sum{};
#pragma unroll 1
    for (int member = 0; member < p_.group; ++member) {
      const Place place = line_.place.at_head(line_.place.head * p_.group + member);
      add_edges(ColumnEdges<F>{p_, arguments_.backward, place, line_.index}, first, stop, step, sum);
    }
    return sum;
  }

  __device__ void finish(const Sum& sum) const {
    F::add_to(arguments_.grad_key, line_.place, line_.index, p_.scale * sum.key);
    F::add_to(arguments_.grad_value, line_.place, line_.index, sum.value);
  }

 private:
  const Problem& p_;
  const Arguments& arguments_;
  const Line line_;
};

}  // namespace

void add_key_value_gradients(const Problem& p, const Backward& backward, const Rows& grad_key,
                             const Rows& grad_value, Stream stream) {
  walk<KeyValueGradients>("add the keys' and values' gradients", p, Lines::columns(p),
                          KeyValueArguments{backward, grad_key, grad_value},
                          {backward.grad_out, grad_key, grad_value}, stream);
}

}  // namespace g2g::cuda

// Compiled once per instruction set: picks the passes' template arguments for a call.
#include "cpu/edge_list.h"
#include "cpu/label_tiles.h"
#include "cpu/schedule.h"

namespace g2g::G2G_ISA {
namespace {

constexpr bool kHasPairs = G2G_BF16_DOT;

// Calls run.operator()<Paired, Labels>().
template <class Run>
void specialise(const Problem& p, Run run) {
  const auto with_pairs = [&]<bool Paired>() {
    p.label_matrix ? run.template operator()<Paired, LabelTiles>()
                   : run.template operator()<Paired, EdgeList>();
  };
  p.query.dtype == DType::bfloat16 ? with_pairs.template operator()<kHasPairs>()
                                   : with_pairs.template operator()<false>();
}

void forward(const Problem& p, int threads) {
  specialise(p, [&]<bool Paired, class Labels>() { run_forward<Paired, Labels>(p, threads); });
}

void backward(const Problem& p, const Gradients& g, int threads) {
  specialise(p, [&]<bool Paired, class Labels>() { run_backward<Paired, Labels>(p, g, threads); });
}

// Independent multiply-adds on registers alone: the ceiling that the benchmarks compare with.
double saturate_fma(Index rounds, int threads) {
  constexpr int kChains = 12;
  run_workers(threads, [&](int) {
    volatile float opaque = 0.5f;
    const Floats factor = splat(opaque), term = splat(opaque);
    Floats chains[kChains];
    for (Floats& chain : chains) chain = splat(opaque);
    for (Index round = 0; round < rounds; ++round)
#pragma GCC unroll 12
      for (Floats& chain : chains) chain = chain * factor + term;
    Floats sum{};
#pragma GCC unroll 12
    for (const Floats& chain : chains) sum += chain;
    opaque = sum_lanes(sum);
  });
  return 2.0 * kLanes * kChains * rounds * threads;
}

}  // namespace

extern const Kernel kernel{forward, backward, saturate_fma};

}  // namespace g2g::G2G_ISA

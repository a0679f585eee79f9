// Shares a call's spans among threads.
#pragma once

#include <atomic>
#include <optional>

#include "common/parallel.h"
#include "cpu/backward.h"
#include "cpu/forward.h"

namespace g2g::G2G_ISA {

// Spans are independent, so workers take them as they come and the result does not depend on who took which.
template <bool Paired, class Labels>
void run_forward(const Problem& p, int threads) {
  const Tables tables(p, p, TableSet::kInPlace);
  const Index spans = Origin::total(p);
  const int workers = std::min<Index>(threads, spans);
  const Index helping = ceil_div(spans, 32 * workers);
  std::atomic<Index> next = workers * helping;
  run_workers(workers, [&](int worker) {
    [[maybe_unused]] const FlushSubnormals flush;
    const auto pass = std::make_unique<ForwardPass<Paired, Labels>>(p, tables);
    for (Index start = worker * helping, following; start < spans; start = following) {
      const Index stop = std::min(spans, start + helping);
      for (Index s = start; s + 1 < stop; ++s) pass->run(Origin::of(p, s), Origin::of(p, s + 1));
      following = next.fetch_add(helping);
      pass->run(Origin::of(p, stop - 1), Origin::of(p, std::min(following, spans - 1)));
    }
  });
}

// One worker's float32 sums for the keys or the values of one head: the output itself where that serves.
class HeadSums {
  const View& output_;
  Buffer own_;

 public:
  HeadSums(const View& output, bool may_use_output)
      : output_(output), own_(may_use_output && is_matrix(output) ? 0 : output.size[2], output.size[3]) {}

  Matrix of(Index item, Index head) const { return own_ ? Matrix(own_) : as_matrix(output_, item, head); }

  Matrix zeroed(Index item, Index head) const {
    clear(of(item, head), output_.size[2], output_.size[3]);
    return of(item, head);
  }

  void add(const HeadSums& other, Index item, Index head, Range keys) const {
    const Matrix sums = of(item, head);
    for (Index j = keys.start; j < keys.stop; ++j) add_scaled(sums[j], 1, other.own_[j], output_.size[3]);
  }

  void write(Index item, Index head, Range keys) const {
    for (Index j = keys.start; own_ && j < keys.stop; ++j)
      write_row(own_[j], output_.size[3], output_.dtype, output_.at(item, head, j));
  }
};

// Backward's jobs: one for each key head of each item. Those that add to one part of a mask's gradient are
// neighbours, so a worker with a stretch of jobs shares only its first part with earlier workers.
class Jobs {
  const Problem& p_;
  const Index mask_items_, mask_heads_;

 public:
  Jobs(const Problem& p, const View& grad_mask)
      : p_(p),
        mask_items_(grad_mask ? grad_mask.size[0] : p.batch()),
        mask_heads_(grad_mask ? grad_mask.size[1] : p.heads()) {}

  Index count() const { return p_.batch() * p_.kv_heads(); }
  Index per_mask_part() const {
    return (mask_items_ == 1 ? p_.batch() : 1) * (mask_heads_ == 1 ? p_.kv_heads() : 1);
  }

  // The item and the key head.
  std::pair<Index, Index> operator[](Index job) const {
    if (mask_items_ == 1 && mask_heads_ > 1) return {job % p_.batch(), job / p_.batch()};
    return {job / p_.kv_heads(), job % p_.kv_heads()};
  }
};

// A worker owns all sums that it adds to, takes a fixed share of the work, and the workers' sums are added in
// a fixed order: no atomics, and the same bits on every run with the same number of threads.
template <bool Paired, class Labels>
void run_backward(const Problem& p, const Gradients& g, int threads) {
  struct Sums {
    HeadSums key, value;
    Tables tables;
    std::optional<MaskSums> mask;
  };
  const Tables tables(p, p, TableSet::kInPlace);
  const Jobs jobs(p, g.mask);
  const Index per_job = p.group() * Origin::per_head(p);  // spans
  // With fewer jobs than threads, several workers share each one's spans.
  const Index parts = std::clamp<Index>(threads / jobs.count(), 1, per_job);
  const int workers = std::min<Index>(threads, jobs.count() * parts);
  const auto sums = std::make_unique<std::unique_ptr<Sums>[]>(workers);

  run_workers(workers, [&](int worker) {
    [[maybe_unused]] const FlushSubnormals flush;
    // Neighbouring heads may share cache lines and pages, so a worker takes a stretch of them.
    const Index part = worker % parts, teams = workers / parts, team = worker / parts;
    const Range share{jobs.count() * team / teams, jobs.count() * (team + 1) / teams};
    sums[worker].reset(new Sums{{g.key, part == 0}, {g.value, part == 0}, {p, g, TableSet::kZeros}, {}});
    Sums& own = *sums[worker];
    if (g.mask && (part > 0 || share.start % jobs.per_mask_part() > 0))
      own.mask.emplace(p, g.mask, jobs[share.start].first, jobs[share.start].second);
    const auto pass = std::make_unique<BackwardPass<Paired, Labels>>(p, tables, g);
    for (Index job = share.start; job < share.stop; ++job) {
      const auto [item, kv_head] = jobs[job];
      const Matrix grad_keys = own.key.zeroed(item, kv_head), grad_values = own.value.zeroed(item, kv_head);
      const bool shares_mask = own.mask && job / jobs.per_mask_part() == share.start / jobs.per_mask_part();
      const Index first = (item * p.kv_heads() + kv_head) * per_job;
      for (Index s = first + part; s < first + per_job; s += parts) {
        const Origin origin = Origin::of(p, s),
                     next = Origin::of(p, std::min(s + parts, Origin::total(p) - 1));
        pass->run(origin, next, grad_keys, grad_values, own.tables,
                  shares_mask ? own.mask->of(origin.head) : as_matrix(g.mask, item, origin.head));
      }
      if (parts == 1)
        own.key.write(item, kv_head, {0, p.keys()}), own.value.write(item, kv_head, {0, p.keys()});
    }
  });

  if (parts > 1)
    run_workers(workers, [&](int worker) {
      const Index job = worker / parts, part = worker % parts;
      const auto [item, kv_head] = jobs[job];
      const Range keys{p.keys() * part / parts, p.keys() * (part + 1) / parts};
      for (const auto side : {&Sums::key, &Sums::value}) {
        const HeadSums& total = *sums[job * parts].*side;
        for (Index other = 1; other < parts; ++other)
          total.add(*sums[job * parts + other].*side, item, kv_head, keys);
        total.write(item, kv_head, keys);
      }
    });
  for (int worker = 0; worker < workers; ++worker) {
    const Sums& own = *sums[worker];
    own.tables.relations.add_to_tensors(), own.tables.positions.add_to_tensors();
    if (own.mask) own.mask->add_to_output();
  }
}

}  // namespace g2g::G2G_ISA

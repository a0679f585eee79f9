// Shares a call's spans among threads.
#pragma once

#include <atomic>
#include <optional>

#include "common/parallel.h"
#include "cpu/backward.h"
#include "cpu/forward.h"
#include "cpu/plan.h"

namespace g2g::G2G_ISA {

// Spans are independent, so workers take them as they come and the result does not depend on who took which.
template <bool Paired, class Labels>
void run_forward(const Problem& p, int threads) {
  const Tables tables(p, p, TableSet::kInPlace);
  const Plan plan(p, Plan::kSegments);
  const Index spans = plan.spans();
  const int workers = std::min<Index>(threads, spans);
  const Index helping = ceil_div(spans, 32 * workers);
  std::atomic<Index> next = workers * helping;
  run_workers(workers, [&](int worker) {
    [[maybe_unused]] const FlushSubnormals flush;
    const auto pass = std::make_unique<ForwardPass<Paired, Labels>>(p, plan.capacity(), tables);
    for (Index start = worker * helping, following; start < spans; start = following) {
      const Index stop = std::min(spans, start + helping);
      for (Index s = start; s + 1 < stop; ++s) pass->run(plan.origin(s), plan.origin(s + 1));
      following = next.fetch_add(helping);
      pass->run(plan.origin(stop - 1), plan.origin(std::min(following, spans - 1)));
    }
  });
}

// Backward's unit of work: one key head of one piece.
struct Job {
  const Piece& piece;
  Index kv_head;
};

// One worker's float32 sums for a job's keys or values. A long piece's go straight to the output where that
// serves. A short piece's are kept side by side, as KeyRows are, and written once.
class HeadSums {
  const View& output_;
  const bool may_use_output_;
  Buffer own_;

  bool is_own(const Job& job) const { return !may_use_output_ || job.piece.keys.size() <= kHeld; }

 public:
  HeadSums(const View& output, const Plan& plan, bool may_use_output)
      : output_(output),
        may_use_output_(may_use_output && is_matrix(output)),
        own_(may_use_output_ ? std::min(kHeld, plan.longest_piece()) : plan.longest_piece(), output.size[3]) {
  }

  // By position.
  Matrix of(const Job& job) const {
    return is_own(job) ? own_.from_row(-job.piece.keys.start)
                       : as_matrix(output_, job.piece.item, job.kv_head);
  }

  Matrix zeroed(const Job& job) const {
    clear(of(job).from_row(job.piece.keys.start), job.piece.keys.size(), output_.size[3]);
    return of(job);
  }

  void add(const HeadSums& other, const Job& job, Range keys) const {
    const Matrix sums = of(job), others = other.of(job);
    for (Index j = keys.start; j < keys.stop; ++j) add_scaled(sums[j], 1, others[j], output_.size[3]);
  }

  void write(const Job& job, Range keys) const {
    if (!is_own(job)) return;
    const Matrix sums = of(job);
    const TensorRows output(output_, job.piece.item, job.kv_head);
    for (Index j = keys.start; j < keys.stop; ++j) output.write(j, sums[j]);
  }
};

// All jobs, in the order that they are shared out. Those that add to one part of a mask's gradient are
// neighbours, so a worker with a stretch of jobs shares only its first part with earlier workers.
class Jobs {
  const Problem& p_;
  const Plan& plan_;
  const bool items_share_mask_, heads_share_mask_;

 public:
  Jobs(const Problem& p, const Plan& plan, const View& grad_mask)
      : p_(p),
        plan_(plan),
        items_share_mask_(grad_mask.size[0] == 1),
        heads_share_mask_(grad_mask.size[1] == 1) {}

  Index count() const { return plan_.pieces() * p_.kv_heads(); }
  Index per_mask_part() const {
    return (items_share_mask_ ? p_.batch() : 1) * (heads_share_mask_ ? p_.kv_heads() : 1);
  }

  // Neighbouring heads may share cache lines and pages, so a team takes a stretch of them.
  Range share(Index team, Index teams) const {
    if (teams == count()) return {team, team + 1};
    return {plan_.slice_at(team, teams, p_.kv_heads()), plan_.slice_at(team + 1, teams, p_.kv_heads())};
  }

  Job operator[](Index number) const {
    if (items_share_mask_ && !heads_share_mask_)
      return {plan_.piece(number % p_.batch()), number / p_.batch()};
    return {plan_.piece(number / p_.kv_heads()), number % p_.kv_heads()};
  }

  // As the plan numbers them.
  Range spans(const Job& job) const {
    const Index count = job.piece.spans.size() * p_.group(),
                first = job.piece.spans.start * p_.heads() + job.kv_head * count;
    return {first, first + count};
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
  const Plan plan(p, g.mask ? Plan::kItems : Plan::kSegments);
  const Jobs jobs(p, plan, g.mask);
  // With fewer jobs than threads, a team of several workers shares each one's spans.
  const Index parts = std::clamp<Index>(threads / jobs.count(), 1, plan.spans() / jobs.count());
  const int workers = std::min<Index>(threads, jobs.count() * parts);
  const auto sums = std::make_unique<std::unique_ptr<Sums>[]>(workers);

  run_workers(workers, [&](int worker) {
    [[maybe_unused]] const FlushSubnormals flush;
    const Index part = worker % parts;
    const Range share = jobs.share(worker / parts, workers / parts);
    sums[worker].reset(new Sums{{g.key, plan, part == 0},
                                {g.value, plan, part == 0},
                                {p, g, worker == 0 ? TableSet::kInPlace : TableSet::kZeros},
                                {}});
    Sums& own = *sums[worker];
    if (g.mask && (part > 0 || share.start % jobs.per_mask_part() > 0))
      own.mask.emplace(p, g.mask, jobs[share.start].piece.item, jobs[share.start].kv_head);
    const auto pass = std::make_unique<BackwardPass<Paired, Labels>>(p, plan.capacity(), tables, g);
    for (Index number = share.start; number < share.stop; ++number) {
      const Job job = jobs[number];
      const Matrix grad_keys = own.key.zeroed(job), grad_values = own.value.zeroed(job);
      const bool shares_mask =
          own.mask && number / jobs.per_mask_part() == share.start / jobs.per_mask_part();
      const Range spans = jobs.spans(job);
      for (Index s = spans.start + part; s < spans.stop; s += parts) {
        const Origin origin = plan.origin(s), next = plan.origin(std::min(s + parts, plan.spans() - 1));
        pass->run(origin, next, grad_keys, grad_values, own.tables,
                  shares_mask ? own.mask->of(origin.head) : as_matrix(g.mask, origin.item, origin.head));
      }
      if (parts == 1) own.key.write(job, job.piece.keys), own.value.write(job, job.piece.keys);
    }
  });

  if (parts > 1)
    run_workers(workers, [&](int worker) {
      const Index team = worker / parts, part = worker % parts;
      const Job job = jobs[team];
      const Range all = job.piece.keys,
                  keys{all.start + all.size() * part / parts, all.start + all.size() * (part + 1) / parts};
      for (const auto side : {&Sums::key, &Sums::value}) {
        const HeadSums& total = *sums[team * parts].*side;
        for (Index other = 1; other < parts; ++other) total.add(*sums[team * parts + other].*side, job, keys);
        total.write(job, keys);
      }
    });
  for (int worker = 0; worker < workers; ++worker) {
    const Sums& own = *sums[worker];
    own.tables.relations.add_to_tensors(), own.tables.positions.add_to_tensors();
    if (own.mask) own.mask->add_to_output();
  }
}

}  // namespace g2g::G2G_ISA

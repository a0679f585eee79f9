// Sums over the edges of each line of the graph, which is a row or a column. Four kernels are this one walk.
#pragma once

#include "cuda/launch.cuh"

namespace g2g::cuda {

// A longer line is shared among the warps of its block.
inline constexpr int kLongLine = 32;
// Edges in flight for each warp. All of an H100's warps then await 16 MB at most (D = 64), which L2 holds.
inline constexpr int kLookahead = 4;

// One warp adds the edges at positions first, first + step and so on, below `stop`. A Visitor has
//
//     edge_at(position)    an edge's indices
//     prefetch(edge)       asks for its vectors
//     add(edge, sum)       uses them
//
// The lanes look up 32 edges at once, and an edge's vectors travel while earlier edges are added.
template <class Visitor, class Position>
__device__ void add_edges(const Visitor& visitor, Position first, Position stop, int step,
                          typename Visitor::Sum& sum) {
  int remaining = first < stop ? static_cast<int>((stop - first - 1) / step) + 1 : 0;
  for (; remaining > 0; remaining -= kWarpSize, first += kWarpSize * step) {
    const int count = min(remaining, kWarpSize);
    const auto own_edge = visitor.edge_at(first + min(lane_index(), count - 1) * step);
#pragma unroll 1
    for (int n = 0; n < min(count, kLookahead); ++n) visitor.prefetch(broadcast(own_edge, n));
#pragma unroll 1
    for (int n = 0; n < count; ++n) {
      if (n + kLookahead < count) visitor.prefetch(broadcast(own_edge, n + kLookahead));
      visitor.add(broadcast(own_edge, n), sum);
    }
  }
}

struct Lines {
  const std::int32_t* start;  // [graphs * count + 1]
  int count, heads;           // of one item
  int blocks_per_item;
  Teams teams;

  static Lines rows(const Problem& p) { return {p, p.graph.row_start, p.queries, p.heads}; }
  static Lines columns(const Problem& p) { return {p, p.graph.col_start, p.keys, p.kv_heads}; }

 private:
  Lines(const Problem& p, const std::int32_t* start, int count, int heads)
      : start(start),
        count(count),
        heads(heads),
        blocks_per_item(static_cast<int>(ceil_div(count, kWarps))),
        teams(p) {}
};

// Where a warp works.
struct Line {
  Teams teams;
  Place place;
  int index;  // i or j
};

// A block takes 4 neighbouring lines, one to a warp, and then any long ones among them together. Only
// long lines meet a barrier. A Task is made for one line, and has
//
//     sum_edges(first, stop, step)    a Sum over some of its edges; Sums combine by +=
//     finish(sum)                     called by one warp
//     skip(p, arguments, line)        static, and called instead of all this for a line without edges
template <class F, class Task>
__global__ void __launch_bounds__(kThreads, F::kBlocksPerSm)
    walk_kernel(const __grid_constant__ Problem p, const __grid_constant__ Lines lines,
                const __grid_constant__ typename Task::Arguments arguments) {
  const int item = blockIdx.x / lines.blocks_per_item;
  const int first_line = blockIdx.x % lines.blocks_per_item * kWarps;
  const int block_lines = min(kWarps, lines.count - first_line);
  const Place place = lines.teams.place(item, lines.heads);

  // Lane n holds the bounds of the block's line n, so each warp learns by itself which lines are long.
  const std::int32_t* start = lines.start + (p.graph.is_shared ? 0 : Index{item} * lines.count) + first_line;
  const unsigned begin = __ldg(start + min(lane_index(), block_lines));
  const unsigned end = __ldg(start + min(lane_index() + 1, block_lines));
  const unsigned long_lines = __ballot_sync(kAllLanes, end - begin > kLongLine);

  const int warp = uniform_warp_index();
  if (warp < block_lines && !(long_lines >> warp & 1)) {
    const Line line{lines.teams, place, first_line + warp};
    const unsigned first = broadcast(begin, warp), stop = broadcast(end, warp);
    if (first == stop) {
      Task::skip(p, arguments, line);
    } else {
      const Task task(p, arguments, line);
      task.finish(task.sum_edges(first, stop, 1));
    }
  }

  for (unsigned pending = long_lines; pending; pending &= pending - 1) {
    const int n = __ffs(pending) - 1;
    const Task task(p, arguments, {lines.teams, place, first_line + n});
    const unsigned first = broadcast(begin, n), stop = broadcast(end, n);
    auto sum = task.sum_edges(first + warp, stop, kWarps);
    gather_in_first_warp(sum);
    if (warp == 0) task.finish(sum);
  }
}

// `others` are the tensors in the input's dtype among the arguments.
template <template <class> class Task, class Arguments>
void walk(const char* action, const Problem& p, const Lines& lines, const Arguments& arguments,
          std::initializer_list<Rows> others, Stream stream) {
  const auto run = [&]<class F>(F) {
    const Grid grid{Index{p.items} * lines.blocks_per_item, lines.teams.head_groups(lines.heads), 1,
                    kGatherBytes<typename Task<F>::Sum>};
    launch(action, walk_kernel<F, Task<F>>, grid, stream, p, lines, arguments);
  };
  with_format(p, others, [&]<class F>(F format) {
    if constexpr (!F::kPositions)
      if (p.positions.middle) return run(WithPositions<F>{});
    run(format);
  });
}

}  // namespace g2g::cuda

// The Python module: finds the instruction sets that this processor runs, and unpacks pointers and strides.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <stdexcept>
#include <string>

#include "cpu/problem.h"

namespace py = pybind11;

namespace g2g {

// clang-format off
namespace portable { extern const Kernel kernel; }
namespace avx2 { extern const Kernel kernel; }
namespace avx512 { extern const Kernel kernel; }
namespace avx512_bf16 { extern const Kernel kernel; }
// clang-format on

namespace {

// By name, fastest first.
py::dict runnable_kernels() {
  py::dict kernels;
#ifdef __x86_64__
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#ifdef G2G_EMULATE_AVX512
  const bool has_avx512 = has_avx2, has_bf16 = has_avx2;
#else
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512vl");
  const bool has_bf16 = has_avx512 && __builtin_cpu_supports("avx512bf16");
#endif
  if (has_bf16) kernels["avx512_bf16"] = avx512_bf16::kernel;
  if (has_avx512) kernels["avx512"] = avx512::kernel;
  if (has_avx2) kernels["avx2"] = avx2::kernel;
#endif
  kernels["portable"] = portable::kernel;
  return kernels;
}

// From None or (address, dtype, shape, strides in elements).
View to_view(py::handle description) {
  if (description.is_none()) return {};
  const auto [address, dtype, shape, strides] =
      description.cast<std::tuple<std::uintptr_t, int, py::tuple, py::tuple>>();
  constexpr Index kBytes[] = {4, 2, 1, 1, 4, 8};
  View view{reinterpret_cast<char*>(address), static_cast<DType>(dtype), {1, 1, 1, 1}};
  for (std::size_t from = 0, to = 4 - shape.size(); to < 4; ++from, ++to) {
    view.size[to] = shape[from].cast<Index>();
    view.stride[to] = view.size[to] == 1 ? 0 : strides[from].cast<Index>() * kBytes[dtype];
  }
  return view;
}

// RelationGraph builds sound edge lists, but one may also come from a damaged pickle. This costs O(tokens +
// edges).
void check_edge_list(const Problem& p) {
  if (!p.row_start) return;
  const Index rows = p.row_start.size[3] - 1, edges = p.edge_col.size[3];
  bool sound = (rows == p.queries() || rows == p.batch() * p.queries()) && p.edge_label.size[3] == edges;
  for (const View* view : {&p.row_start, &p.edge_col, &p.edge_label})
    sound &= *view && view->dtype == DType::int32 && (view->size[3] == 1 || view->stride[3] == 4);
  if (sound) {
    const auto array = [](const View& view) { return view.at<const std::int32_t>(0, 0, 0); };
    const std::int32_t *start = array(p.row_start), *col = array(p.edge_col), *label = array(p.edge_label);
    sound = start[0] == 0 && start[rows] == edges;
    for (Index r = 0; r < rows; ++r) sound &= start[r] <= start[r + 1];
    for (Index e = 0; e < edges; ++e)
      sound &= (0 <= col[e]) & (col[e] < p.keys()) & (0 <= label[e]) & (label[e] < p.num_labels);
  }
  if (!sound) throw std::invalid_argument("relations: the graph's edge list is damaged");
}

Problem to_problem(const std::array<py::handle, 18>& tensors, Index num_labels, bool is_causal, float scale,
                   std::uint32_t drop_threshold, float keep_scale) {
  Problem p;
  const py::handle* next = tensors.data();
  for (View* view : {&p.query, &p.key, &p.value, &p.out, &p.stats}) *view = to_view(*next++);
  for (View& table : p.tables) table = to_view(*next++);
  for (View* view : {&p.row_start, &p.edge_col, &p.edge_label, &p.label_matrix, &p.key_mask, &p.pair_mask,
                     &p.near, &p.seed})
    *view = to_view(*next++);
  p.num_labels = num_labels, p.is_causal = is_causal, p.scale = scale;
  p.drop_threshold = drop_threshold, p.keep_scale = keep_scale;
  check_edge_list(p);
  return p;
}

Gradients to_gradients(const std::array<py::handle, 9>& tensors) {
  Gradients g;
  const py::handle* next = tensors.data();
  for (View* view : {&g.out, &g.query, &g.key, &g.value}) *view = to_view(*next++);
  for (View& table : g.tables) table = to_view(*next++);
  return g;
}

}  // namespace
}  // namespace g2g

PYBIND11_MODULE(_cpu, module) {
  using namespace g2g;
  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  py::class_<Problem>(module, "Problem", py::module_local()).def(py::init(&to_problem));
  py::class_<Gradients>(module, "Gradients", py::module_local()).def(py::init(&to_gradients));
  py::class_<Kernel>(module, "Kernel", py::module_local())
      .def(
          "forward", [](const Kernel& k, const Problem& p, int threads) { k.forward(p, threads); },
          WithoutGil())
      .def(
          "backward",
          [](const Kernel& k, const Problem& p, const Gradients& g, int threads) {
            k.backward(p, g, threads);
          },
          WithoutGil())
      .def(
          "saturate_fma",
          [](const Kernel& k, Index rounds, int threads) { return k.saturate_fma(rounds, threads); },
          WithoutGil());
  module.attr("KERNELS") = runnable_kernels();
}

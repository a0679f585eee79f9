// The choice of a kernel's instance, and its checked launch.
#pragma once

#include <initializer_list>
#include <stdexcept>
#include <string>

#include "cuda/slice.cuh"

namespace g2g::cuda {

inline void check(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // Clears it, so that a later call is not blamed.
  throw std::runtime_error(std::string("CUDA failed to ") + action + ": " + cudaGetErrorString(error));
}

struct Grid {
  Index x, y, z;
  std::size_t shared_bytes;
};

template <class... Arguments>
void launch(const char* action, void (*kernel)(Arguments...), Grid grid, Stream stream,
            const Arguments&... arguments) {
  if (std::max({grid.x, grid.y, grid.z}) > INT32_MAX) check(cudaErrorInvalidConfiguration, action);
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(grid.x, grid.y, grid.z);
  config.blockDim = dim3(kThreads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = reinterpret_cast<cudaStream_t>(stream);
  check(cudaLaunchKernelEx(&config, kernel, arguments...), action);
}

template <class T>
bool allow_vectors(std::initializer_list<Rows> tensors) {
  return std::ranges::all_of(tensors, [](const Rows& rows) {
    const std::uintptr_t steps = (rows.item_stride | rows.head_stride | rows.row_stride) * sizeof(T);
    return rows.width % kSliceWidth == 0 &&
           (reinterpret_cast<std::uintptr_t>(rows.data) | steps) % sizeof(uint4) == 0;
  });
}

// Calls `run` with the fastest Format that suits the problem's tensors and the `others` of their dtype.
// Sizes, tables, masks and dropout are run-time values, uniform over a warp, so a kernel has six instances.
template <class Function>
void with_format(const Problem& p, std::initializer_list<Rows> others, Function run) {
  const auto run_with = [&]<class T>(T) {
    const Tables& t = p.tables;
    if (allow_vectors<T>({p.query, p.key, p.value}) && allow_vectors<T>(others) &&
        allow_vectors<float>({t.key, t.query, t.value, t.gate}))
      run(Format<T, true>{});
    else
      run(Format<T, false>{});
  };
  if (p.dtype == DType::float16)
    run_with(__half{});
  else if (p.dtype == DType::bfloat16)
    run_with(__nv_bfloat16{});
  else
    run_with(float{});
}

}  // namespace g2g::cuda

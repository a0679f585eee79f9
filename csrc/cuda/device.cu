// Whether this build runs on the current device.
#include <cuda_runtime.h>

#include "cuda/problem.h"

namespace g2g::cuda {
namespace {

// Built for the same architectures as the kernels that do the work.
__global__ void probe_kernel() {}

}  // namespace

std::string why_unusable() {
  int driver_version = 0;  // Without a driver, other calls would blame its version.
  if (cudaDriverGetVersion(&driver_version) != cudaSuccess || driver_version == 0)
    return "there is no NVIDIA driver";
  cudaFuncAttributes attributes;
  const cudaError_t error = cudaFuncGetAttributes(&attributes, probe_kernel);
  cudaGetLastError();
  return error == cudaSuccess ? "" : cudaGetErrorString(error);
}

}  // namespace g2g::cuda

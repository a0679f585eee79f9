// Whether this build runs on the current device.
#include <cuda_runtime.h>

#include "cuda/problem.h"

namespace g2g::cuda {
namespace {

// Built for the same architectures as the kernels that do the work.
__global__ void probe_kernel() {}

}  // namespace

bool has_driver() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess && version != 0;
}

std::string why_unusable() {
  cudaFuncAttributes attributes;
  const cudaError_t error = cudaFuncGetAttributes(&attributes, probe_kernel);
  cudaGetLastError();
  return error == cudaSuccess ? "" : cudaGetErrorString(error);
}

}  // namespace g2g::cuda

# The CUDA module is built whenever nvcc is found, whether or not a GPU is.
include(CheckLanguage)
include(architectures.cmake)

option(G2G_CUDA "Build the CUDA back end if nvcc is found" ON)
if(NOT G2G_CUDA OR "$ENV{G2G_CUDA}" STREQUAL "0")
  return()
endif()

g2g_cuda_architectures(CMAKE_CUDA_ARCHITECTURES "$ENV{TORCH_CUDA_ARCH_LIST}")
if(NOT CMAKE_CUDA_ARCHITECTURES)
  return()
endif()
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No working nvcc: leaving out the CUDA back end")
  return()
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  message(WARNING "Leaving out the CUDA back end: it needs nvcc 12 or newer, not ${CMAKE_CUDA_COMPILER_VERSION}")
  return()
endif()

g2g_add_module(_cuda module.cpp device.cu merge.cu weigh.cu query_gradient.cu key_value_gradients.cu
               table_gradients.cu)
# With a static runtime the module imports where there is neither a toolkit nor a driver.
set_target_properties(_cuda PROPERTIES CUDA_STANDARD 20 CUDA_STANDARD_REQUIRED ON CUDA_RUNTIME_LIBRARY Static
                                       CUDA_VISIBILITY_PRESET hidden)
target_compile_options(_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")

list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "(.+)-real" "sm_\\1" OUTPUT_VARIABLE targets)
list(TRANSFORM targets REPLACE "(.+)-virtual" "compute_\\1")
list(JOIN targets " " targets)
set_property(SOURCE module.cpp PROPERTY COMPILE_DEFINITIONS
             "G2G_CUDA_BUILD=\"nvcc ${CMAKE_CUDA_COMPILER_VERSION} for ${targets}\"")

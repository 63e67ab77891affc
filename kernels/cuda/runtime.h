// What a launcher learns from torch: where to run, and where to get memory. module.cpp defines it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace pgn::cuda {

struct Device {
  int multiprocessors = 0;
  int shared_bytes = 0;  // the most that one block can have, static and dynamic together
};

const Device& current_device();
cudaStream_t current_stream();
void* allocate_workspace(int64_t bytes);

// Uninitialised device memory from torch's allocator, good for every kernel that this launcher launches.
template <class T>
T* workspace(int64_t count) {
  return static_cast<T*>(allocate_workspace(count * int64_t(sizeof(T))));
}

struct Error : std::runtime_error {
  explicit Error(cudaError_t status)
      : runtime_error(std::string("CUDA error in a pygraphnlp kernel: ") + cudaGetErrorString(status)),
        status(status) {}
  cudaError_t status;
};

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw Error(status);
}

}  // namespace pgn::cuda

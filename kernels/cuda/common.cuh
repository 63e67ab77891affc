// What every CUDA kernel uses. tests/support/emulation compiles these sources for the host, with its own <cuda_*.h>.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <type_traits>

#include "common/array.h"
#include "launchers.h"
#include "runtime.h"

#ifdef __CUDACC__
// <assert.h> declares this only without NDEBUG.
extern "C" __host__ __device__ void __assert_fail(const char*, const char*, unsigned, const char*) noexcept
    __attribute__((noreturn));
#define PGN_DEVICE_FAIL(message) __assert_fail(message, __FILE__, __LINE__, __func__)
#endif

// A device assert that release builds keep. `message` is a literal that names the argument.
#define PGN_DEVICE_CHECK(condition, message)    \
  do {                                          \
    if (!(condition)) PGN_DEVICE_FAIL(message); \
  } while (false)

// From sm_80 on, one instruction reduces a warp's integers. PGN_EMULATED is the architecture that the host imitates.
#if __CUDA_ARCH__ >= 800 || PGN_EMULATED >= 80
#define PGN_HAS_WARP_REDUCE
#endif

namespace pgn::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;

// The sum over a whole warp, in every lane.
__device__ __forceinline__ int warp_sum(int value) {
#ifdef PGN_HAS_WARP_REDUCE
  return __reduce_add_sync(kAllLanes, value);
#else
  for (int distance = kWarp / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
#endif
}

template <class T>
__device__ __forceinline__ T* dynamic_shared() {
#ifdef __CUDACC__
  extern __shared__ __align__(16) unsigned char dynamic_shared_memory[];
#endif
  return reinterpret_cast<T*>(dynamic_shared_memory);
}

// Launches on torch's current stream, and throws if that fails. A grid has at most kMaxBlocks, so a kernel that
// may be asked for more must loop with `item += gridDim.x`.
constexpr int64_t kMaxBlocks = 0x7fffffff;
template <class... Parameters>
void launch(void (*kernel)(Parameters...), int64_t blocks, dim3 threads, size_t shared_bytes,
            std::type_identity_t<Parameters>... arguments) {
  constexpr size_t kSharedWithoutAsking = 32 * 1024;  // 48 KiB, less room for static arrays
  if (blocks <= 0) return;
  if (shared_bytes > kSharedWithoutAsking) {
    // Always the maximum, so that a launch from another thread cannot lower it under this one.
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, kernel));
    const int most = current_device().shared_bytes - int(attributes.sharedSizeBytes);
    if (attributes.maxDynamicSharedSizeBytes < most)
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
  }
  void* addresses[] = {&arguments...};
  const dim3 grid(unsigned(std::min(blocks, kMaxBlocks)));
#ifdef __CUDACC__
  const auto entry = reinterpret_cast<const void*>(kernel);  // older toolkits have no overload for a function
#else
  const auto entry = kernel;
#endif
  check(cudaLaunchKernel(entry, grid, threads, addresses, shared_bytes, current_stream()));
}

}  // namespace pgn::cuda

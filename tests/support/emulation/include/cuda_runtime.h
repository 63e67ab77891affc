// Stands in for CUDA C++ on the host: its keywords, intrinsics and kernel launch. threads.cpp runs the threads.
#pragma once

#include <math.h>

#include <bit>
#include <cstdint>
#include <functional>
#include <utility>

#include "cuda_runtime_api.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static  // blocks run one at a time
#define PGN_DEVICE_FAIL(message) ::emulation::fail(message)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
inline dim3 threadIdx, blockIdx, blockDim, gridDim;
inline unsigned char* dynamic_shared_memory;

namespace emulation {

using Lanes = uint64_t[32];

int lane();
// Waits for the block's threads, and counts those whose `vote` is true.
int meet_block(bool vote);
// Waits for the lanes in `mask`, and returns each one's `value`. Other lanes read as junk.
const Lanes& meet_warp(unsigned mask, uint64_t value);
// Abandons the launch, which then throws.
[[noreturn]] void fail(const char* message);
int& shared_limit(void* kernel);
cudaError_t run(void* kernel, dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& body);

template <class T>
uint64_t to_bits(T value) {
  static_assert(sizeof(T) <= 8);
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  return bits;
}

// `source` counts within the thread's own group of `width` lanes. Outside it, the thread keeps its value.
template <class T>
T shuffle(unsigned mask, T value, int source, int width) {
  const Lanes& values = meet_warp(mask, to_bits(value));
  if (source >= 0 && source < width)
    std::memcpy(static_cast<void*>(&value), &values[lane() / width * width + source], sizeof(T));
  return value;
}

template <class T, class Combine>
T reduce(unsigned mask, T value, Combine combine) {
  static_assert(std::is_integral_v<T> && sizeof(T) == 4);
  const Lanes& values = meet_warp(mask, to_bits(value));
  for (int other = 0; other < 32; ++other)
    if (mask >> other & 1 && other != lane()) value = combine(value, T(values[other]));
  return value;
}

}  // namespace emulation

// Launching

enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
struct cudaFuncAttributes {
  size_t sharedSizeBytes;
  int maxDynamicSharedSizeBytes;
};

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel* kernel) {
  *attributes = {0, emulation::shared_limit(reinterpret_cast<void*>(kernel))};
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int bytes) {
  emulation::shared_limit(reinterpret_cast<void*>(kernel)) = bytes;
  return cudaSuccess;
}

template <class... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t) {
  return [&]<size_t... I>(std::index_sequence<I...>) {
    return emulation::run(reinterpret_cast<void*>(kernel), grid, block, shared_bytes,
                          [&] { kernel(*static_cast<Parameters*>(arguments[I])...); });
  }(std::index_sequence_for<Parameters...>{});
}

// Barriers, shuffles and votes

inline void __syncthreads() { emulation::meet_block(false); }
inline int __syncthreads_count(int vote) { return emulation::meet_block(vote); }
inline int __syncthreads_or(int vote) { return emulation::meet_block(vote) != 0; }
inline int __syncthreads_and(int vote) { return emulation::meet_block(!vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { emulation::meet_warp(mask, 0); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulation::shuffle(mask, value, source & (width - 1), width);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance, int width = 32) {
  return emulation::shuffle(mask, value, (emulation::lane() % width) ^ distance, width);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance, int width = 32) {
  return emulation::shuffle(mask, value, emulation::lane() % width - distance, width);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance, int width = 32) {
  return emulation::shuffle(mask, value, emulation::lane() % width + distance, width);
}

#if PGN_EMULATED >= 80
template <class T>
T __reduce_add_sync(unsigned mask, T value) {
  return emulation::reduce(mask, value, std::plus<T>());
}
template <class T>
T __reduce_max_sync(unsigned mask, T value) {
  return emulation::reduce(mask, value, [](T a, T b) { return a > b ? a : b; });
}
template <class T>
T __reduce_min_sync(unsigned mask, T value) {
  return emulation::reduce(mask, value, [](T a, T b) { return a < b ? a : b; });
}
#endif
inline unsigned __ballot_sync(unsigned mask, int vote) {
  return emulation::reduce(mask, unsigned(vote != 0) << emulation::lane(), std::bit_or<unsigned>());
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

// Atomics, on integers only. A thread is never interrupted between barriers.

template <std::integral T>
T atomicAdd(T* address, T value) {
  return std::exchange(*address, *address + value);
}
template <std::integral T>
T atomicOr(T* address, T value) {
  return std::exchange(*address, *address | value);
}
template <std::integral T>
T atomicExch(T* address, T value) {
  return std::exchange(*address, value);
}
template <std::integral T>
T atomicCAS(T* address, T expected, T value) {
  return *address == expected ? std::exchange(*address, value) : *address;
}

// Scalars and vectors

struct __align__(8) float2 {
  float x, y;
};
struct __align__(16) float4 {
  float x, y, z, w;
};
struct __align__(16) double2 {
  double x, y;
};
struct __align__(8) int2 {
  int x, y;
};

template <std::integral T>
T min(T a, T b) {
  return a < b ? a : b;
}
template <std::integral T>
T max(T a, T b) {
  return a > b ? a : b;
}
template <class T>
T __ldg(const T* address) {
  return *address;
}
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __popcll(unsigned long long bits) { return std::popcount(bits); }
inline int __clz(int bits) { return std::countl_zero(unsigned(bits)); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return unsigned((uint64_t{high} << 32 | low) << (shift & 31) >> 32);
}
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
// Macros, because glibc declares these names.
#define __expf expf
#define __logf logf

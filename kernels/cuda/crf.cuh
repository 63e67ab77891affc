// What the CRF's kernels share. A block takes one row at a time, with a thread for each tag.
#pragma once

#include "common.cuh"
#include "crf/problem.h"

namespace pgn::crf {

using cuda::kAllLanes;
using cuda::kWarp;
using cuda::workspace;

// A step is shorter than a read from device memory, so this many steps' values are read together.
constexpr int kStaged = 16;

// A Table whose type is known only at run time, which spares a copy of every kernel for each half type.
template <class T>
struct FloatTable {
  void* data;
  int64_t row_stride, position_stride;
  DType dtype;

  explicit FloatTable(const StridedArray& array)
      : data(array.data), row_stride(array.stride[0]), position_stride(array.stride[1]), dtype(array.dtype) {}

  // Calls body with a pointer to the row, of the stored type.
  template <class Body>
  PGN_HOST_DEVICE auto with_row(int64_t row, Body body) const {
    if constexpr (std::is_same_v<T, float>) {
      if (dtype == DType::float16) return body(static_cast<__half*>(data) + row * row_stride);
      if (dtype == DType::bfloat16) return body(static_cast<__nv_bfloat16*>(data) + row * row_stride);
    }
    return body(static_cast<T*>(data) + row * row_stride);
  }

  PGN_HOST_DEVICE T operator()(int64_t row, int64_t position, int tag) const {
    return with_row(row, [&](auto* values) { return T(values[position * position_stride + tag]); });
  }
};

template <class T>
using DeviceProblem = Problem<T, FloatTable<T>>;

// Each row's real positions, and the gold tags there.
struct Steps {
  int64_t* counts;     // [B]
  int64_t* positions;  // [B,T]
  int* gold;           // [B,T], if there are gold tags
};

// Finds the steps and checks the labels. With `validate`, outside graph capture, it waits for the verdict and throws.
Steps find_steps(const Labels& labels, bool validate);

// `Width` is the number of threads, each holding its column of the matrix in registers. At 0 it is any number: a
// thread may have several tags, and both the matrix and the vectors are in device memory.
constexpr int kMostThreads = 512;
template <int Width>
constexpr int kThreadLimit = Width ? Width : kMostThreads;

template <class T, int Width, int Vectors>
class Block {
 public:
  // The vectors are `pad` past the last tag.
  __device__ __forceinline__ Block(int tags, T* spill, T pad) : tags_(tags) {
    if constexpr (Width > 0) {
      __shared__ __align__(16) T shared[Vectors * Width];
      vectors_ = shared;
      for (int index = 0; index < Vectors; ++index) vector(index)[threadIdx.x] = pad;
    } else {
      vectors_ = spill + int64_t(blockIdx.x) * Vectors * tags;
    }
  }

  __device__ __forceinline__ T* vector(int index) const { return vectors_ + index * (Width ? Width : tags_); }

  template <class Body>
  __device__ __forceinline__ void each_tag(Body body) const {
    if constexpr (Width > 0) {
      if (int(threadIdx.x) < tags_) body(int(threadIdx.x));
    } else {
      for (int tag = threadIdx.x; tag < tags_; tag += blockDim.x) body(tag);
    }
  }

  // vector(into + s)[tag] = read(s, tag) for s < count. Only the thread that has the tag reads it back.
  template <class Read>
  __device__ __forceinline__ void stage(int into, int count, Read read) const {
    each_tag([&](int tag) {
      T values[kStaged];
#pragma unroll
      for (int s = 0; s < kStaged; ++s) values[s] = read(min(s, count - 1), tag);
#pragma unroll
      for (int s = 0; s < kStaged; ++s) vector(into + s)[tag] = values[s];
    });
  }

  __device__ __forceinline__ void stage_emissions(int into, const FloatTable<T>& table, int64_t row,
                                                  const int64_t* positions, int64_t remaining) const {
    table.with_row(row, [&](auto* values) {
      stage(into, int(remaining < kStaged ? remaining : kStaged),
            [&](int s, int tag) { return T(values[positions[s] * table.position_stride + tag]); });
    });
  }

  // These give every thread the result, and are barriers too.
  template <class V>
  __device__ __forceinline__ V max(V value) {
    const auto larger = [](V a, V b) { return a > b ? a : b; };
#ifdef PGN_HAS_WARP_REDUCE
    // One instruction for five shuffles. Flipping the low bits of negative floats orders them as integers.
    const auto flip = [](int bits) { return bits ^ (bits >> 31 & 0x7fffffff); };
    if constexpr (std::is_same_v<V, int>) return across_warps(__reduce_max_sync(kAllLanes, value), larger);
    else if constexpr (std::is_same_v<V, float>) return __int_as_float(flip(max(flip(__float_as_int(value)))));
    else
#endif
      return across_warps(across_lanes(value, larger), larger);
  }

  __device__ __forceinline__ double sum(double value) {
    const auto add = [](double a, double b) { return a + b; };
    return across_warps(across_lanes(value, add), add);
  }

 private:
  template <class V, class Combine>
  static __device__ __forceinline__ V across_lanes(V value, Combine combine) {
    for (int distance = kWarp / 2; distance > 0; distance /= 2)
      value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    return __shfl_sync(kAllLanes, value, 0);  // with a NaN among them, lanes could disagree
  }

  template <class V, class Combine>
  __device__ __forceinline__ V across_warps(V value, Combine combine) {
    if constexpr (Width == kWarp) {
      __syncwarp();
    } else {
      // Taking turns between two sets of slots saves a second barrier.
      __shared__ V slots[2][kThreadLimit<Width> / kWarp];
      turn_ ^= 1;
      if (threadIdx.x % kWarp == 0) slots[turn_][threadIdx.x / kWarp] = value;
      __syncthreads();
      value = slots[turn_][0];
      for (int warp = 1; warp < (Width ? Width : int(blockDim.x)) / kWarp; ++warp)
        value = combine(value, slots[turn_][warp]);
    }
    return value;
  }

  T* vectors_;
  int tags_, turn_ = 0;
};

// The columns of a [K,K] matrix, each read by the thread that has its tag.
template <class T, int Width>
class Columns {
 public:
  __device__ __forceinline__ Columns(const T* matrix, int tags) : matrix_(matrix), tags_(tags) {
#pragma unroll
    for (int i = 0; i < Width; ++i) held_[i] = i < tags && int(threadIdx.x) < tags ? matrix[i * tags + threadIdx.x] : 0;
  }

  __device__ __forceinline__ T dot(const T* vector, int tag) const {
    return fold(vector, tag, 0, [](T sum, T x, T w) { return sum + x * w; }, [](T a, T b) { return a + b; });
  }

  __device__ __forceinline__ T max_plus(const T* vector, int tag) const {
    return fold(
        vector, tag, kForbidden<T>, [](T best, T x, T w) { return fmax(best, x + w); },
        [](T a, T b) { return fmax(a, b); });
  }

 private:
  static constexpr int kRun = 16;

  template <class Step, class Join>
  __device__ __forceinline__ T fold(const T* vector, int tag, T first, Step step, Join join) const {
    T chains[4] = {first, first, first, first};
    if constexpr (Width > 0) {
#pragma unroll
      for (int i = 0; i < Width; i += 4) {
        if (i % kRun == 0 && i > Width / 4 && i >= tags_) break;
        const float4 x = *reinterpret_cast<const float4*>(vector + i);
        chains[0] = step(chains[0], x.x, held_[i]);
        chains[1] = step(chains[1], x.y, held_[i + 1]);
        chains[2] = step(chains[2], x.z, held_[i + 2]);
        chains[3] = step(chains[3], x.w, held_[i + 3]);
      }
    } else {
      const T* column = matrix_ + tag;
      int i = 0;
      for (; i + kRun <= tags_; i += kRun) {
        T run[kRun];
#pragma unroll
        for (int k = 0; k < kRun; ++k, column += tags_) run[k] = __ldg(column);
#pragma unroll
        for (int k = 0; k < kRun; ++k) chains[k % 4] = step(chains[k % 4], vector[i + k], run[k]);
      }
      for (; i < tags_; ++i, column += tags_) chains[0] = step(chains[0], vector[i], __ldg(column));
    }
    return join(join(chains[0], chains[1]), join(chains[2], chains[3]));
  }

  const T* matrix_;
  int tags_;
  T held_[Width ? Width : 1];
};

// How a kernel over rows is launched.
template <class T, int Width>
struct RowGrid {
  int tags, threads;
  int64_t blocks;

  explicit RowGrid(const Labels& labels)
      : tags(labels.tags),
        threads(Width ? Width : std::min(kMostThreads, (tags + kWarp - 1) / kWarp * kWarp)),
        blocks(std::min<int64_t>(labels.batch, cuda::current_device().multiprocessors * std::min(32, 2048 / threads))) {
  }

  T* spill(int vectors) const { return Width ? nullptr : workspace<T>(blocks * vectors * tags); }
};

template <class T, class Body>
void with_row_grid(const Labels& labels, Body&& body) {
  if constexpr (std::is_same_v<T, float>) {
    if (labels.tags <= 32) return body(RowGrid<T, 32>(labels));
    if (labels.tags <= 64) return body(RowGrid<T, 64>(labels));
    if (labels.tags <= 128) return body(RowGrid<T, 128>(labels));
  }
  body(RowGrid<T, 0>(labels));
}

}  // namespace pgn::crf

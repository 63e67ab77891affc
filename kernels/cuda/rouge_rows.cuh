// How the ROUGE kernels read rows of ids, and drop their padding.
#pragma once

#include "common.cuh"
#include "rouge_scalar.h"

namespace pgn::cuda {
namespace {

constexpr int kWarpsPerBlock = 4;

template <class T>
PGN_HOST_DEVICE T divide_up(T count, T size) {
  return (count + size - 1) / size;
}

// Launches a warp for each of `items`, which the kernel walks with first_item() and item_step().
template <class Kernel, class... Arguments>
void launch_warps(Kernel kernel, int64_t items, size_t shared_bytes_each, Arguments... arguments) {
  launch(kernel, divide_up<int64_t>(items, kWarpsPerBlock), dim3(kWarp, kWarpsPerBlock),
         kWarpsPerBlock * shared_bytes_each, arguments...);
}
__device__ inline int64_t first_item() { return int64_t(blockIdx.x) * blockDim.y + threadIdx.y; }
__device__ inline int64_t item_step() { return int64_t(gridDim.x) * blockDim.y; }
__device__ inline int lane() { return threadIdx.x % kWarp; }

// Rows of ids as the caller gave them. A whole warp calls each method.
struct PaddedRows {
  const int64_t* ids;
  int64_t count;
  int width;
  bool padded;
  int64_t pad_id;

  PaddedRows(const Array& array, std::optional<int64_t> pad_id)
      : ids(array.as<int64_t>()), count(array.rank == 2 ? array.shape[0] : array.shape[0] * array.shape[1]),
        width(int(array.shape[array.rank - 1])), padded(pad_id), pad_id(pad_id.value_or(0)) {}

  // Counts the real ids in [begin, end) of a row, and copies them if there is somewhere to.
  __device__ int keep_real(int64_t row, int begin, int end, int64_t* to) const {
    constexpr int kLoadsInFlight = 2;
    const int64_t* from = ids + row * width;
    int kept = 0;
    for (int first = begin + lane(); first - lane() < end; first += kLoadsInFlight * kWarp) {
      int64_t tokens[kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) tokens[i] = first + i * kWarp < end ? from[first + i * kWarp] : 0;
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const bool real = first + i * kWarp < end && !(padded && tokens[i] == pad_id);
        const unsigned lanes = __ballot_sync(kAllLanes, real);
        if (real && to) to[kept + __popc(lanes & ((1u << lane()) - 1))] = tokens[i];
        kept += __popc(lanes);
      }
    }
    return kept;
  }

  // Several warps share a long row: each counts one of its `parts`, then copies it to behind the earlier ones.
  __device__ void count_part(int64_t row, int part, int parts, int* counts) const {
    const int count = keep_real(row, part_start(part, parts), part_start(part + 1, parts), nullptr);
    if (lane() == 0) counts[part] = count;
  }
  // Returns where the part ends.
  __device__ int copy_part(int64_t row, int part, int parts, const int* counts, int64_t* to) const {
    int before = 0;
    for (int earlier = lane(); earlier < part; earlier += kWarp) before += counts[earlier];
    before = __reduce_add_sync(kAllLanes, before);
    return before + keep_real(row, part_start(part, parts), part_start(part + 1, parts), to + before);
  }

 private:
  __device__ int part_start(int part, int parts) const { return min(width, part * divide_up(width, parts)); }
};

// The same rows in the workspace, with their real ids at the front.
struct Texts {
  PaddedRows source;
  int parts = 1;
  int64_t* tokens = nullptr;
  int *lengths = nullptr, *part_counts = nullptr;

  __device__ const int64_t* operator[](int64_t row) const { return tokens + row * source.width; }
};

// Carves one allocation into arrays, as each allocation costs microseconds.
class Arena {
 public:
  // Calls lay_out(arena) twice: to measure, and then to hand out the arrays.
  template <class LayOut>
  static void allocate(LayOut&& lay_out) {
    Arena sizes, arena;
    lay_out(sizes);
    arena.memory_ = workspace<char>(sizes.zeroed_ + sizes.dirty_);
    arena.dirty_ = sizes.zeroed_;
    lay_out(arena);
    if (arena.zeroed_) check(cudaMemsetAsync(arena.memory_, 0, arena.zeroed_, current_stream()));
  }

  template <class T>
  void take(T*& array, int64_t count, bool zeros = false) {
    const int64_t bytes = count * sizeof(T);
#ifdef __SANITIZE_ADDRESS__
    // Apart, so that an overrun from one array into the next is caught.
    array = workspace<T>(count);
    if (zeros) check(cudaMemsetAsync(array, 0, bytes, current_stream()));
#else
    int64_t& used = zeros ? zeroed_ : dirty_;
    array = memory_ ? reinterpret_cast<T*>(memory_ + used) : nullptr;
    used += divide_up(bytes, kAlignment) * kAlignment;
#endif
  }

  void take(Texts& texts) {
    constexpr int kIdsPerPart = 512, kMaxParts = 2048;
    texts.parts = std::clamp(divide_up(texts.source.width, kIdsPerPart), 1, kMaxParts);
    take(texts.tokens, texts.source.count * texts.source.width);
    take(texts.lengths, texts.source.count);
    take(texts.part_counts, texts.source.count * texts.parts);
  }

 private:
  static constexpr int64_t kAlignment = 32;
  char* memory_ = nullptr;
  int64_t zeroed_ = 0, dirty_ = 0;
};

template <bool Copy>
__global__ void drop_padding_kernel(Texts first, Texts second) {
  const int64_t first_items = first.source.count * first.parts;
  for (int64_t item = first_item(); item < first_items + second.source.count * second.parts; item += item_step()) {
    const Texts texts = item < first_items ? first : second;
    const int64_t index = item < first_items ? item : item - first_items, row = index / texts.parts;
    const int part = int(index - row * texts.parts);
    int* counts = texts.part_counts + row * texts.parts;
    if (Copy) {
      const int end = texts.source.copy_part(row, part, texts.parts, counts, texts.tokens + row * texts.source.width);
      if (part == texts.parts - 1 && lane() == 0) texts.lengths[row] = end;
    } else {
      texts.source.count_part(row, part, texts.parts, counts);
    }
  }
}

inline void drop_padding(const Texts& first, const Texts& second) {
  const int64_t items = first.source.count * first.parts + second.source.count * second.parts;
  if (first.parts > 1 || second.parts > 1) launch_warps(drop_padding_kernel<false>, items, 0, first, second);
  launch_warps(drop_padding_kernel<true>, items, 0, first, second);
}

}  // namespace
}  // namespace pgn::cuda

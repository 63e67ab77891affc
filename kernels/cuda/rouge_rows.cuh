// How the ROUGE kernels read rows of ids, drop their padding, and write results.
#pragma once

#include "common.cuh"
#include "rouge/scalar.h"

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

// How many times over `warps` would fill the chip.
inline int64_t waves(int64_t warps) { return warps / (64 * current_device().multiprocessors); }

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
      : ids(array.as<int64_t>()),
        count(array.rank == 2 ? array.shape[0] : array.shape[0] * array.shape[1]),
        width(int(array.shape[array.rank - 1])),
        padded(pad_id),
        pad_id(pad_id.value_or(0)) {}

  // Up to Chunks * 32 ids of a row, in the warp's registers. Loading is apart from using, so that loads overlap.
  template <int Chunks>
  struct Loaded {
    int64_t tokens[Chunks];
    int count;
  };

  template <int Chunks>
  __device__ Loaded<Chunks> load(int64_t row, int begin, int end) const {
    Loaded<Chunks> loaded{{}, end - begin};
    const int64_t* from = ids + row * width + begin + lane();
#pragma unroll
    for (int chunk = 0; chunk < Chunks; ++chunk)
      if (chunk * kWarp + lane() < loaded.count) loaded.tokens[chunk] = from[chunk * kWarp];
    return loaded;
  }

  // Counts the real ids, and copies them if asked to.
  template <bool Copy, int Chunks>
  __device__ int keep_real(const Loaded<Chunks>& loaded, int64_t* to) const {
    int kept = 0;
#pragma unroll
    for (int chunk = 0; chunk < Chunks; ++chunk) {
      const bool real = (chunk * kWarp + lane() < loaded.count) & !(padded & (loaded.tokens[chunk] == pad_id));
      const unsigned lanes = __ballot_sync(kAllLanes, real);
      if (Copy && real) to[kept + __popc(lanes & ((1u << lane()) - 1))] = loaded.tokens[chunk];
      kept += __popc(lanes);
    }
    return kept;
  }

  // Several warps share a long row: each counts one of its `parts`, then copies it to behind the earlier ones.
  __device__ void count_part(int64_t row, int part, int parts, int* counts) const {
    const int count = keep_part<false>(row, part, parts, nullptr);
    if (lane() == 0) counts[part] = count;
  }
  // Returns where the part ends.
  __device__ int copy_part(int64_t row, int part, int parts, const int* counts, int64_t* to) const {
    int before = 0;
    for (int earlier = lane(); earlier < part; earlier += kWarp) before += counts[earlier];
    before = warp_sum(before);
    return before + keep_part<true>(row, part, parts, to + before);
  }

 private:
  template <bool Copy>
  __device__ int keep_part(int64_t row, int part, int parts, int64_t* to) const {
    constexpr int kChunks = 4;
    const int size = divide_up(width, parts), end = min(width, (part + 1) * size);
    int kept = 0;
#pragma unroll 1
    for (int begin = part * size; begin < end; begin += kChunks * kWarp)
      kept += keep_real<Copy>(load<kChunks>(row, begin, end), Copy ? to + kept : nullptr);
    return kept;
  }
};

// In each item of the batch, `rows` targets meet `columns` predictions.
struct Pairing {
  int64_t batch;
  int rows, columns;
  Metric metric;

  PGN_HOST_DEVICE int64_t pairs() const { return batch * rows * columns; }
  PGN_HOST_DEVICE bool aligned() const { return rows == 1 && columns == 1; }
  __device__ int64_t target(int64_t pair) const { return aligned() ? pair : pair / columns; }
  __device__ int64_t prediction(int64_t pair) const {
    return aligned() ? pair : pair / (int64_t(rows) * columns) * columns + pair % columns;
  }
};

// The first `count` lanes have neighbouring pairs. Scores pass through shared memory, to be stored in whole lines.
template <class T>
__device__ void write_results(T* results, int64_t first_pair, int count, int hits, int target_units,
                              int prediction_units) {
  if constexpr (std::is_integral_v<T>) {
    if (lane() < count) write_result(results, first_pair + lane(), hits, target_units, prediction_units);
  } else {
    __shared__ T staged[kWarpsPerBlock][3 * kWarp];
    T* scores = staged[threadIdx.y];
    write_result(scores, lane(), hits, target_units, prediction_units);
    __syncwarp();
    T* to = results + 3 * first_pair + lane();
#pragma unroll
    for (int i = 0; i < 3; ++i)
      if (i * kWarp + lane() < 3 * count) to[i * kWarp] = scores[i * kWarp + lane()];
    __syncwarp();
  }
}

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
    constexpr int kIdsPerPart = 256, kMaxParts = 2048;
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

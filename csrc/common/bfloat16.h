// Lets a kernel take bfloat16 a graph at a time, while that graph is in its thread's cache. Converting the whole
// batch before and after takes longer than a light kernel does.
#pragma once

#include <bit>

#include "common/batch.h"
#include "common/simd.h"

namespace pgn {
inline namespace PGN_ISA {

template <class From, class To, class Convert>
void convert_all(const From* from, int64_t count, To* to, Convert convert) {
  parallel_for(ceil_div(count, 64), 8, [=](int64_t begin, int64_t end) {
    std::transform(from + 64 * begin, from + std::min(count, 64 * end), to + 64 * begin, convert);
  });
}

// One graph's matrix as T, to read. Only bfloat16 is copied.
template <class T>
class Widened {
 public:
  Widened(const Array& array, int64_t graph) {
    if (array.dtype != DType::bfloat16) {
      data_ = of_graph<T>(array, graph);
      return;
    }
    const int64_t count = array.shape[1] * array.shape[2];
    copy_ = Buffer<T>(count);
    data_ = copy_.data();
    convert_all(of_graph<BFloat16>(array, graph), count, copy_.data(),
                [](BFloat16 value) { return std::bit_cast<float>(uint32_t(value) << 16); });
  }

  const T* data() const { return data_; }

 private:
  Buffer<T> copy_;
  const T* data_;
};

// Calls write(T*) to fill one graph's matrix, and rounds it to the nearest even if the array is bfloat16.
template <class T, class Write>
void write_narrowed(const Array& array, int64_t graph, Write&& write) {
  const bool narrow = array.dtype == DType::bfloat16;
  const int64_t count = array.shape[1] * array.shape[2];
  const Buffer<T> wide = narrow ? Buffer<T>(count) : Buffer<T>();
  write(narrow ? wide.data() : of_graph<T>(array, graph));
  if (!narrow) return;
  convert_all(wide.data(), count, of_graph<BFloat16>(array, graph), [](float value) {
    const uint32_t bits = std::bit_cast<uint32_t>(value);
    return BFloat16(value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0);
  });
}

}  // namespace PGN_ISA
}  // namespace pgn

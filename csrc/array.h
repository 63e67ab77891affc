// A borrowed view of a tensor's memory: all that the kernels know of torch.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <type_traits>

namespace pgn {

enum class DType { boolean, uint8, int32, int64, float16, bfloat16, float32, float64 };

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) return DType::float32;
  else if constexpr (std::is_same_v<T, double>) return DType::float64;
  else if constexpr (std::is_same_v<T, int64_t>) return DType::int64;
  else if constexpr (std::is_same_v<T, int32_t>) return DType::int32;
  else if constexpr (std::is_same_v<T, uint8_t>) return DType::uint8;
  else static_assert(sizeof(T) == 0, "no such dtype");
}

// Contiguous. None and tensors with no elements have null data.
struct Array {
  static constexpr int kMaxRank = 4;
  void* data = nullptr;
  int64_t shape[kMaxRank] = {};
  int rank = 0;
  DType dtype = DType::float32;

  explicit operator bool() const { return data != nullptr; }

  // Booleans are read as uint8_t.
  template <class T>
  T* as() const {
    if (data && (dtype == DType::boolean ? DType::uint8 : dtype) != dtype_of<T>())
      throw std::logic_error("a kernel was given a tensor of the wrong dtype");
    return static_cast<T*>(data);
  }
};

// For kernels that read other layouts in place. Strides count elements.
struct StridedArray : Array {
  int64_t stride[kMaxRank] = {};
};

// Calls body(float{}) or body(double{}).
template <class Body>
void with_float_type(const Array& array, Body&& body) {
  if (array.dtype == DType::float64) body(double{});
  else body(float{});
}

}  // namespace pgn

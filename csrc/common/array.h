// A borrowed view of a tensor's memory: all that the kernels know of torch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace pgn {

enum class DType { boolean, uint8, int32, int64, float16, bfloat16, float32, float64 };
enum class BFloat16 : uint16_t {};

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) return DType::float32;
  else if constexpr (std::is_same_v<T, double>) return DType::float64;
  else if constexpr (std::is_same_v<T, BFloat16>) return DType::bfloat16;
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

  bool is(std::initializer_list<int64_t> sizes) const {
    return std::equal(sizes.begin(), sizes.end(), shape, shape + rank);
  }
  bool is_null_or(std::initializer_list<int64_t> sizes) const { return !data || is(sizes); }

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

[[noreturn, gnu::cold, gnu::noinline]] inline void reject_arguments(const char* kernel) {
  throw std::invalid_argument(std::string("the arguments of the kernel ") + kernel + " do not fit together");
}

// A kernel's first statement. The ops have checked their arguments, but a traced graph may be run on others, and a
// saved tensor's `.data` may be replaced before the backward pass.
inline void require(bool fits, const char* kernel = __builtin_FUNCTION()) {
  if (!fits) reject_arguments(kernel);
}

// Calls body(float{}) or body(double{}).
template <class Body>
void with_float_type(const Array& array, Body&& body) {
  if (array.dtype == DType::float64) body(double{});
  else body(float{});
}

}  // namespace pgn

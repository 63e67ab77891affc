// As much of DLPack's C exchange interface (major version 1) as it takes to look at a tensor.
#pragma once

#include <cstdint>

namespace pgn::dlpack {

enum Kind : uint8_t { kInt = 0, kUnsigned = 1, kFloat = 2, kBrainFloat = 4, kBoolean = 6 };

struct Tensor {
  char* data;
  int32_t device_type, device_index, rank;
  Kind kind;
  uint8_t bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
};

// What a tensor type's `__dlpack_c_exchange_api__` capsule points to.
struct Exchange {
  uint32_t major_version, minor_version;
  const Exchange* older;
  void* owning_functions[3];
  // Borrows from the Python object. If that fails, it sets a Python error and returns non-zero.
  int (*describe)(void* object, Tensor* out);
};

}  // namespace pgn::dlpack

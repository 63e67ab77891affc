// Stands in for CUDA's bfloat16: a type to store, which converts to and from float.
#pragma once

#include <bit>
#include <cstdint>

struct __nv_bfloat16 {
  __nv_bfloat16() = default;
  __nv_bfloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits_ = value != value ? 0x7fff : uint16_t((wide + 0x7fff + (wide >> 16 & 1)) >> 16);  // ties to even
  }
  operator float() const { return std::bit_cast<float>(uint32_t(bits_) << 16); }

 private:
  uint16_t bits_;
};

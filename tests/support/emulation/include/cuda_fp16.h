// Stands in for CUDA's half: a type to store, which converts to and from float. GCC 11 has no _Float16 on x86.
#pragma once

#include <cmath>
#include <cstdint>

struct __half {
  __half() = default;
  __half(float value) {
    const float size = std::fabs(value);
    if (size >= kRoundsToInfinity || size != size) {
      bits_ = kInfinity | (size != size) << (kFraction - 1);
    } else {
      // A fraction that rounds up to 2 carries into the exponent. nearbyint takes ties to even.
      const int exponent = size < std::ldexp(1.f, kLeastExponent) ? kLeastExponent : std::ilogb(size);
      const int significand = int(std::nearbyint(std::ldexp(size, kFraction - exponent)));
      bits_ = uint16_t(((exponent - kLeastExponent) << kFraction) + significand);
    }
    if (std::signbit(value)) bits_ |= kSign;
  }

  operator float() const {
    const int field = (bits_ & kInfinity) >> kFraction, fraction = bits_ & ((1 << kFraction) - 1);
    float size = std::ldexp(float(fraction), kLeastExponent - kFraction);
    if (field > 0) size = std::ldexp(float(fraction + (1 << kFraction)), field - 1 + kLeastExponent - kFraction);
    if ((bits_ & kInfinity) == kInfinity) size = fraction ? NAN : INFINITY;
    return bits_ & kSign ? -size : size;
  }

 private:
  static constexpr int kFraction = 10, kLeastExponent = -14, kSign = 0x8000, kInfinity = 0x7c00;
  static constexpr float kRoundsToInfinity = 65520;
  uint16_t bits_;
};

// The distance between two points, in float64 and at any scale:
//   L1 = Σ|a - b|,   L2 = √Σ(a - b)²,   cosine = 1 - a·b / (|a||b|), which is 1 if either is zero.
#pragma once

#include "common/rows.h"

namespace pgn {
inline namespace PGN_ISA {

// The values of a kernel's `p`.
constexpr int kCosine = 0, kL1 = 1, kL2 = 2;

// Up to kLanes<double> numbers, widened. Lanes past `count` are 0.
PGN_INLINE Vec<double> load_wide(const double* from, int64_t count) { return load(from, count); }
PGN_INLINE Vec<double> load_wide(const float* from, int64_t count) {
#if defined(__AVX512F__)
  return _mm512_cvtps_pd(count >= 8 ? _mm256_loadu_ps(from) : _mm512_castps512_ps256(load(from, count)));
#elif defined(__AVX2__)
  return _mm256_cvtps_pd(count >= 4 ? _mm_loadu_ps(from) : _mm256_castps256_ps128(load(from, count)));
#else
  return Vec<double>{from[0], count > 1 ? from[1] : 0.0};
#endif
}

// Σ term(a[i], b[i]). A term of two zeros must be 0.
template <class T, class Term>
PGN_INLINE double sum_wide(const T* a, const T* b, int64_t width, Term term) {
  constexpr int kStep = kLanes<double>, kSums = 4;
  Vec<double> sums[kSums] = {};
  int64_t at = 0;
  for (; at + kSums * kStep <= width; at += kSums * kStep)
    unroll<kSums>([&](auto i) PGN_INLINE_LAMBDA {
      sums[i] += term(load_wide(a + at + i * kStep, kStep), load_wide(b + at + i * kStep, kStep));
    });
  for (; at < width; at += kStep) sums[0] += term(load_wide(a + at, width - at), load_wide(b + at, width - at));
  return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// √Σ part(a[i], b[i])², also where the squares leave float64's range.
template <class T, class Part>
PGN_INLINE double euclidean_length(const T* a, const T* b, int64_t width, Part part) {
  const auto sum_squares = [&](double unit) PGN_INLINE_LAMBDA {
    return sum_wide(a, b, width, [=](Vec<double> left, Vec<double> right) PGN_INLINE_LAMBDA {
      const Vec<double> scaled = part(left, right) * unit;
      return scaled * scaled;
    });
  };
  const double squares = sum_squares(1);
  if (sizeof(T) == 4 || (0x1p-900 < squares && squares < kInfinity<double>)) return std::sqrt(squares);
  const double unit = squares < 1 ? 0x1p600 : 0x1p-600;
  return std::sqrt(sum_squares(unit)) / unit;
}

template <class T>
double l1_distance(const T* a, const T* b, int64_t width) {
  return sum_wide(a, b, width,
                  [](Vec<double> left, Vec<double> right) PGN_INLINE_LAMBDA { return vabs(left - right); });
}

template <class T>
double l2_distance(const T* a, const T* b, int64_t width) {
  return euclidean_length(a, b, width,
                          [](Vec<double> left, Vec<double> right) PGN_INLINE_LAMBDA { return left - right; });
}

// 1 / |a|, or 0 for a point with no direction.
template <class T>
double inverse_length(const T* a, int64_t width) {
  const double length =
      euclidean_length(a, a, width, [](Vec<double> own, Vec<double>) PGN_INLINE_LAMBDA { return own; });
  return length < std::numeric_limits<double>::min() ? 0 : 1 / length;
}

// a * a_scale - b * b_scale. Adding 0 rounds each product, where a fused one would leave equal points apart.
template <class V, class T>
PGN_INLINE V scaled_difference(V a, T a_scale, V b, T b_scale) {
  return (a * a_scale + T{0}) - (b * b_scale + T{0});
}

// The product gives exactly 1 for points that share no coordinate. Near 0 it cancels, and half the squared
// difference of the directions takes over.
template <class T>
double cosine_distance(const T* a, double a_inverse, const T* b, double b_inverse, int64_t width) {
  const double distance = 1 - sum_wide(a, b, width, [=](Vec<double> left, Vec<double> right) PGN_INLINE_LAMBDA {
                            return (left * a_inverse) * (right * b_inverse);
                          });
  if (!(distance < 0x1p-10)) return distance;
  return 0.5 * sum_wide(a, b, width, [=](Vec<double> left, Vec<double> right) PGN_INLINE_LAMBDA {
           const Vec<double> difference = scaled_difference(left, a_inverse, right, b_inverse);
           return difference * difference;
         });
}

}  // namespace PGN_ISA
}  // namespace pgn

// One vector register of the instruction set being compiled. Arithmetic, comparisons and `?:` come from the
// compiler's vector extensions; intrinsics appear only where it cannot find the instruction by itself.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#if defined(__AVX2__)
// GCC 12 warns about its own _mm512_undefined_ps.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__x86_64__)
#include <emmintrin.h>
#endif

#ifdef __SANITIZE_ADDRESS__  // instrumenting every inlined copy takes the compiler minutes
#define PGN_INLINE_LAMBDA
#else
#define PGN_INLINE_LAMBDA __attribute__((always_inline))
#endif
#define PGN_INLINE inline PGN_INLINE_LAMBDA

namespace pgn {
inline namespace PGN_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class T, int Bytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Bytes)));
};
template <class T>
using Vec = typename VectorOf<T, kVectorBytes>::type;
template <class V>
using Lane = std::remove_cvref_t<decltype(std::declval<V>()[0])>;
template <class T>
using IntLike = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;
// What comparing two Vec<T> gives, and the type of indices that go with one.
template <class T>
using IntVec = Vec<IntLike<T>>;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);
template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

// Calls body(i) for i in [0, Count), with i a compile-time constant, so that arrays of vectors stay in registers.
template <int Count, class Body>
PGN_INLINE void unroll(Body&& body) {
  [&]<int... I>(std::integer_sequence<int, I...>)
      PGN_INLINE_LAMBDA { (body(std::integral_constant<int, I>{}), ...); }(std::make_integer_sequence<int, Count>{});
}

// Calls body(count), with a count in [1, Max] turned into a compile-time constant.
template <int Max, class Body>
PGN_INLINE void with_constant(int64_t count, Body&& body) {
  if constexpr (Max > 1) {
    if (count < Max) return with_constant<Max - 1>(count, body);
  }
  body(std::integral_constant<int, Max>{});
}

template <class T>
PGN_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class T>
PGN_INLINE IntVec<T> lane_numbers() {
  return [&]<int... I>(std::integer_sequence<int, I...>)
             PGN_INLINE_LAMBDA { return IntVec<T>{I...}; }(std::make_integer_sequence<int, kLanes<T>>{});
}

template <class T>
PGN_INLINE Vec<T> load(const T* from) {
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(alignof(T))));
  return *reinterpret_cast<const Unaligned*>(from);
}

template <class T>
PGN_INLINE void store(T* to, Vec<T> value) {
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(alignof(T))));
  *reinterpret_cast<Unaligned*>(to) = value;
}

// The first `count` lanes (all, if there are fewer), with `fill` in the others. Memory past them is not touched.
// Sanitized builds take the scalar route, because AddressSanitizer does not see masked instructions.
template <class T>
PGN_INLINE Vec<T> load(const T* from, int64_t count, T fill = 0) {
  if (count >= kLanes<T>) return load(from);
#if defined(__AVX512F__) && !defined(__SANITIZE_ADDRESS__)
  return Vec<T>(_mm512_mask_loadu_epi8(__m512i(splat(fill)), (uint64_t{1} << (count * sizeof(T))) - 1, from));
#else
#if defined(__AVX2__) && !defined(__SANITIZE_ADDRESS__)
  if constexpr (sizeof(T) >= 4) {
    const auto inside = lane_numbers<T>() < IntLike<T>(count);
    return inside ? Vec<T>(_mm256_maskload_ps(reinterpret_cast<const float*>(from), __m256i(inside))) : splat(fill);
  }
#endif
  Vec<T> value = splat(fill);
  for (int lane = 0; lane < count; ++lane) value[lane] = from[lane];
  return value;
#endif
}

template <class T>
PGN_INLINE void store(T* to, Vec<T> value, int64_t count) {
  if (count >= kLanes<T>) return store(to, value);
#if defined(__AVX512F__) && !defined(__SANITIZE_ADDRESS__)
  _mm512_mask_storeu_epi8(to, (uint64_t{1} << (count * sizeof(T))) - 1, __m512i(value));
#else
  for (int lane = 0; lane < count; ++lane) to[lane] = value[lane];
#endif
}

// Bit i is set where lane i of a comparison holds.
template <class V>
PGN_INLINE uint64_t bits(V holds) {
  [[maybe_unused]] constexpr int kSize = sizeof(Lane<V>);
#if defined(__AVX512F__)
  if constexpr (kSize == 1) return _mm512_movepi8_mask(__m512i(holds));
  if constexpr (kSize == 4) return _mm512_movepi32_mask(__m512i(holds));
  if constexpr (kSize == 8) return _mm512_movepi64_mask(__m512i(holds));
#elif defined(__AVX2__)
  if constexpr (kSize == 1) return uint32_t(_mm256_movemask_epi8(__m256i(holds)));
  if constexpr (kSize == 4) return _mm256_movemask_ps(__m256(holds));
  if constexpr (kSize == 8) return _mm256_movemask_pd(__m256d(holds));
#elif defined(__x86_64__)
  if constexpr (kSize == 1) return _mm_movemask_epi8(__m128i(holds));
  if constexpr (kSize == 4) return _mm_movemask_ps(__m128(holds));
  if constexpr (kSize == 8) return _mm_movemask_pd(__m128d(holds));
#endif
  uint64_t result = 0;
  for (int lane = 0; lane < kLanes<Lane<V>>; ++lane) result |= uint64_t(holds[lane] != 0) << lane;
  return result;
}

// Both give `b` when either is NaN, as the x86 instructions do.
template <class V>
PGN_INLINE V vmax(V a, V b) {
  return a > b ? a : b;
}
template <class V>
PGN_INLINE V vmin(V a, V b) {
  return a < b ? a : b;
}

template <class V>
PGN_INLINE V vabs(V value) {
  using T = Lane<V>;
  return V(IntVec<T>(value) & std::numeric_limits<IntLike<T>>::max());
}

template <class V>
PGN_INLINE V vsqrt(V value) {
  unroll<kLanes<Lane<V>>>([&](auto lane) PGN_INLINE_LAMBDA { value[int(lane)] = std::sqrt(value[int(lane)]); });
  return value;
}

// Lane i takes lane Index[i] of `a` and `b` laid end to end.
template <int... Index, class V>
PGN_INLINE V shuffle_lanes(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Index...);
#else  // GCC has clang's spelling only from version 12
  return __builtin_shuffle(a, b, decltype(a < b){Index...});
#endif
}

// Lane i takes the value of lane i ^ Distance.
template <int Distance, class V>
PGN_INLINE V swap_lanes(V value) {
  return [&]<int... I>(std::integer_sequence<int, I...>) PGN_INLINE_LAMBDA {
    return shuffle_lanes<(I ^ Distance)...>(value, value);
  }(std::make_integer_sequence<int, kLanes<Lane<V>>>{});
}

// Combines all lanes, and leaves the result in each.
template <class V, class Combine, int Distance = kLanes<Lane<V>> / 2>
PGN_INLINE V reduce(V value, Combine combine) {
  if constexpr (Distance == 0) return value;
  else return reduce<V, Combine, Distance / 2>(combine(value, swap_lanes<Distance>(value)), combine);
}
template <class V>
PGN_INLINE Lane<V> sum_lanes(V value) {
  return reduce(value, [](V a, V b) PGN_INLINE_LAMBDA { return a + b; })[0];
}
template <class V>
PGN_INLINE Lane<V> max_lanes(V value) {
  return reduce(value, [](V a, V b) PGN_INLINE_LAMBDA { return vmax(a, b); })[0];
}
template <class V>
PGN_INLINE Lane<V> min_lanes(V value) {
  return reduce(value, [](V a, V b) PGN_INLINE_LAMBDA { return vmin(a, b); })[0];
}

// Transposes a square of kLanes vectors in registers.
template <class V, int Count>
PGN_INLINE void transpose(V (&rows)[Count]) {
  static_assert(Count == kLanes<Lane<V>>);
  constexpr int kHalf = Count / 2;
  unroll<__builtin_ctz(Count)>([&](auto) PGN_INLINE_LAMBDA {
    V zipped[Count];
    unroll<Count>([&](auto row) PGN_INLINE_LAMBDA {
      constexpr int kRow = decltype(row)::value;
      zipped[kRow] = [&]<int... I>(std::integer_sequence<int, I...>) PGN_INLINE_LAMBDA {
        return shuffle_lanes<(I / 2 + I % 2 * Count + kRow % 2 * kHalf)...>(rows[kRow / 2], rows[kRow / 2 + kHalf]);
      }(std::make_integer_sequence<int, Count>{});
    });
    unroll<Count>([&](auto row) PGN_INLINE_LAMBDA { rows[row] = zipped[row]; });
  });
}

// e^x = 2^n e^r, with n = round(x / ln 2), r = x - n ln 2 and Taylor's series for e^r. It is right to about one unit
// in the last place, for x <= 0 or a little above. Results too small to be normal are 0.
template <class V>
PGN_INLINE V vexp(V x) {
  using T = Lane<V>;
  constexpr bool kSingle = sizeof(T) == 4;
  constexpr int kMantissa = std::numeric_limits<T>::digits - 1, kDegree = kSingle ? 7 : 13;
  constexpr T kLowest = kSingle ? -87 : -708;
  // Adding this rounds to an integer, and leaves that integer's biased exponent in the low bits.
  constexpr T kRounder = T(int64_t{3} << (kMantissa - 1)) + (std::numeric_limits<T>::max_exponent - 1);
  constexpr T kLn2High = kSingle ? 0.693359375 : 0.693147180369123816490;
  constexpr T kLn2Low = kSingle ? -2.12194440e-4 : 1.90821492927058770002e-10;

  const V clamped = vmax(splat(kLowest), x);
  const V rounded = clamped * T(1.44269504088896340736) + kRounder;
  const V power = rounded - kRounder;
  const V rest = clamped - power * kLn2High - power * kLn2Low;
  V series{};
  unroll<kDegree + 1>([&](auto step) PGN_INLINE_LAMBDA {
    constexpr T kCoefficient = [] {
      double factorial = 1;
      for (int i = 2; i <= kDegree - decltype(step)::value; ++i) factorial *= i;
      return T(1 / factorial);
    }();
    series = step == 0 ? splat(kCoefficient) : series * rest + kCoefficient;
  });
  const V scale = V(Vec<std::make_unsigned_t<IntLike<T>>>(rounded) << kMantissa);
  return x < kLowest ? V{} : series * scale;
}

}  // namespace PGN_ISA
}  // namespace pgn

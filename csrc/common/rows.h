// Vector loops over rows of any length, and over byte masks beside them.
#pragma once

#include <algorithm>

#include "common/simd.h"

namespace pgn {
inline namespace PGN_ISA {

// Calls body(offset, count) for each vector of a row. The count is a constant for all but the last.
template <class T, class Body>
PGN_INLINE void for_each_vector(int64_t length, Body&& body) {
  int64_t offset = 0;
  for (; offset + kLanes<T> <= length; offset += kLanes<T>) body(offset, int64_t{kLanes<T>});
  if (offset < length) body(offset, length - offset);
}

template <class T>
PGN_INLINE T dot(const T* a, const T* b, int64_t length) {
  Vec<T> sum{};
  for_each_vector<T>(
      length, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA { sum += load(a + at, count) * load(b + at, count); });
  return sum_lanes(sum);
}

template <class T>
PGN_INLINE void add_scaled(T* sums, T factor, const T* row, int64_t length) {
  for_each_vector<T>(length, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
    store(sums + at, load(sums + at, count) + factor * load(row + at, count), count);
  });
}

// Calls take(column, values) for each column of a block of up to kLanes by kLanes. Lanes past `rows` are 0.
template <class T, class Take>
PGN_INLINE void for_each_column(const T* block, int64_t stride, int64_t rows, int64_t columns, Take&& take) {
  constexpr int kSize = kLanes<T>;
  Vec<T> square[kSize];
  if (rows >= kSize && columns >= kSize) {
    unroll<kSize>([&](auto row) PGN_INLINE_LAMBDA { square[row] = load(block + row * stride); });
    transpose(square);
    unroll<kSize>([&](auto column) PGN_INLINE_LAMBDA { take(int64_t{column}, square[column]); });
  } else {
    Vec<T> partial[kSize];
    for (int row = 0; row < kSize; ++row) partial[row] = row < rows ? load(block + row * stride, columns) : Vec<T>{};
    transpose(partial);
    for (int64_t column = 0; column < std::min<int64_t>(columns, kSize); ++column) take(column, partial[column]);
  }
}

// Up to kLanes<T> bytes, each widened to a lane. Lanes past `count` are 0.
template <class T>
PGN_INLINE IntVec<T> load_bytes(const uint8_t* from, int64_t count) {
#if defined(__AVX512F__)
  const __m128i bytes = count >= 16 ? _mm_loadu_si128(reinterpret_cast<const __m128i*>(from))
                                    : _mm512_castsi512_si128(__m512i(load(from, count)));
  return IntVec<T>(sizeof(T) == 4 ? _mm512_cvtepu8_epi32(bytes) : _mm512_cvtepu8_epi64(bytes));
#else
#if defined(__AVX2__)
  if (sizeof(T) == 4 && count >= 8) return IntVec<T>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
#endif
  IntVec<T> lanes{};
  for (int lane = 0; lane < kLanes<T>; ++lane) lanes[lane] = lane < count ? from[lane] : 0;
  return lanes;
#endif
}

template <class V>
PGN_INLINE void store_bytes(uint8_t* to, V lanes, int64_t count) {
  constexpr int kSize = kLanes<Lane<V>>;
  const auto bytes = __builtin_convertvector(lanes, typename VectorOf<uint8_t, kSize>::type);
  if (count >= kSize) std::memcpy(to, &bytes, kSize);
  else
    for (int lane = 0; lane < count; ++lane) to[lane] = bytes[lane];
}

// Which entries of one graph's matrix count. Any of the masks may be null.
template <class T>
struct PairMask {
  int64_t columns;
  const uint8_t *row_mask, *column_mask, *edge_mask;
  bool without_diagonal = false;

  PGN_INLINE IntVec<T> allows(int64_t row, int64_t column, int64_t count) const {
    if (row_mask && !row_mask[row]) return IntVec<T>{};
    IntVec<T> allowed = lane_numbers<T>() < IntLike<T>(count);
    if (column_mask) allowed &= load_bytes<T>(column_mask + column, count) != 0;
    if (edge_mask) allowed &= load_bytes<T>(edge_mask + row * columns + column, count) != 0;
    if (without_diagonal) allowed &= lane_numbers<T>() != IntLike<T>(row - column);
    return allowed;
  }

  // Calls body(column, count, allowed) along part of a row. With no mask, `allowed` is a constant that folds away.
  template <class Body>
  PGN_INLINE void for_each_run(int64_t row, int64_t first, int64_t length, Body&& body) const {
    if (row_mask || column_mask || edge_mask || without_diagonal) {
      for_each_vector<T>(length, [&](int64_t at, int64_t count)
                                     PGN_INLINE_LAMBDA { body(first + at, count, allows(row, first + at, count)); });
    } else {
      for_each_vector<T>(length, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
        body(first + at, count, count == kLanes<T> ? ~IntVec<T>{} : lane_numbers<T>() < IntLike<T>(count));
      });
    }
  }
};

}  // namespace PGN_ISA
}  // namespace pgn

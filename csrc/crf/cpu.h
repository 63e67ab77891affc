// What the CRF's CPU kernels share: rows of tags as whole vectors, and the steps of a sequence.
#pragma once

#include "crf/problem.h"
#include "common/parallel.h"
#include "common/simd.h"

namespace pgn::crf {
inline namespace PGN_ISA {

// How a row of K values is cut into vectors. Most tag sets fit in one, and knowing so removes every loop over them.
template <class T, bool OneVector>
struct Columns {
  int tags;

  PGN_INLINE int padded() const { return OneVector ? kLanes<T> : int(round_up(tags, kLanes<T>)); }

  template <class Body>
  PGN_INLINE void each(Body&& body) const {
    for (int column = 0; column < padded(); column += kLanes<T>) body(column);
  }

  // Calls body(column, count) on runs of up to Most vectors, with `count` a compile-time constant.
  template <int Most, class Body>
  PGN_INLINE void each_run(bool backwards, Body&& body) const {
    constexpr int kRun = Most * kLanes<T>;
    for (int done = 0; done < padded(); done += kRun) {
      const int column = backwards ? (padded() - 1) / kRun * kRun - done : done;
      with_constant<OneVector ? 1 : Most>((padded() - column) / kLanes<T>,
                                          [&](auto count) PGN_INLINE_LAMBDA { body(column, count); });
    }
  }

  // From a row that has no padding.
  PGN_INLINE Vec<T> read(const T* row, int column, T fill = kForbidden<T>) const {
    return load(row + column, tags - column, fill);
  }
  PGN_INLINE Vec<T> read_optional(const T* row, int column) const { return row ? read(row, column) : Vec<T>{}; }

  PGN_INLINE void prefetch(const T* row) const {
    for (int column = 0; column < padded(); column += 64 / int(sizeof(T))) __builtin_prefetch(row + column);
  }
};

inline bool inputs_fit(PGN_CRF_INPUTS) {
  const int64_t tags = emissions.shape[2];
  return emissions.rank == 3 && tags > 0 && (emissions.stride[2] == 1 || tags == 1 || !emissions) &&
         transitions.is({tags, tags}) && start.is_null_or({tags}) && end.is_null_or({tags}) &&
         mask.is_null_or({emissions.shape[0], emissions.shape[1]});
}

// Calls body(T{}, columns).
template <class Body>
void with_columns(const Array& emissions, Body&& body) {
  with_float_type(emissions, [&]<class T>(T) {
    const int tags = int(emissions.shape[2]);
    if constexpr (std::is_same_v<T, float>) {  // float64 is too rare to earn the compile time
      if (tags <= kLanes<T>) return body(T{}, Columns<T, true>{tags});
    }
    body(T{}, Columns<T, false>{tags});
  });
}

// `matrix` is `size` by `size`, a whole number of vectors.
template <class T>
Buffer<T> transposed(const T* matrix, int64_t size) {
  Buffer<T> result(size * size);
  parallel_for(size / kLanes<T>, size * kLanes<T> / 2, [&](int64_t first, int64_t last) {
    for (int64_t column = first * kLanes<T>; column < last * kLanes<T>; column += kLanes<T>)
      for (int64_t row = 0; row < size; row += kLanes<T>) {
        Vec<T> tile[kLanes<T>];
        unroll<kLanes<T>>([&](auto i) PGN_INLINE_LAMBDA { tile[i] = load(matrix + (row + i) * size + column); });
        transpose(tile);
        unroll<kLanes<T>>([&](auto i) PGN_INLINE_LAMBDA { store(&result[(column + i) * size + row], tile[i]); });
      }
  });
  return result;
}

// Time-major rows lie too far apart for the hardware to fetch ahead.
constexpr int64_t kStepsFetchedAhead = 6;

// Writes a row's real positions, and returns how many there are. `positions` has room for the whole length.
inline int64_t find_steps(const Labels labels, int64_t row, int64_t* positions) {
  int64_t steps = 0;
  for (int64_t position = 0; position < labels.length; ++position) {
    positions[steps] = position;
    steps += labels.is_real(row, position);
  }
  return steps;
}

inline void reject_empty_rows(const Labels& labels) {
  for (int64_t row = 0; row < labels.batch; ++row) {
    int64_t position = 0;
    while (position < labels.length && !labels.is_on(row, position)) ++position;
    if (position == labels.length) reject_empty_row(row);
  }
}

}  // namespace PGN_ISA
}  // namespace pgn::crf

// Keeps each row's k largest entries: finds the k-th largest without sorting, then makes one pass against it.
#pragma once

#include "array.h"
#include "parallel.h"
#include "rows.h"

namespace pgn {
inline namespace PGN_ISA {

inline bool masks_fit(const Array& adj, const Array& row_mask, const Array& column_mask, const Array& edge_mask) {
  const int64_t batch = adj.shape[0], rows = adj.shape[1], columns = adj.shape[2];
  return adj.rank == 3 && row_mask.is_null_or({batch, rows}) && column_mask.is_null_or({batch, columns}) &&
         edge_mask.is_null_or({batch, rows, columns});
}

inline bool keeps_some_of(const Array& adj, int64_t k) { return 0 <= k && k <= adj.shape[2]; }

template <class T>
class RowSelector {
 public:
  static constexpr int kBlock = kLanes<T>;

  RowSelector(int64_t rows, int64_t columns, int64_t k)
      // The extra vector keeps rows whose length is a power of two from sharing cache sets.
      : columns_(columns),
        padded_(round_up(columns, kBlock)),
        stride_(padded_ + kBlock),
        k_(k),
        keys_(std::min<int64_t>(rows, kBlock) * stride_) {}

  static int64_t block_cost(int64_t columns) { return 12 * columns + 200; }

  // Up to kBlock rows of a graph's matrix, from `first`. `out` may be `in`. Adds 1 to `marks`, if there are any,
  // for each entry kept.
  void select(const T* in, const PairMask<T> mask, int64_t first, int64_t rows, T* out, uint8_t* marks) const {
    for (int64_t r = 0; r < rows; ++r) {
      const T* values = in + (first + r) * columns_;
      Key* keys = &keys_[r * stride_];
      mask.for_each_run(first + r, 0, columns_, [&](int64_t at, int64_t count, Keys allowed) PGN_INLINE_LAMBDA {
        store(keys + at, allowed ? ordered(load(values + at, count)) : splat(kExcluded));
      });
    }
    Cut cuts[kBlock];
    const Upcoming upcoming{uintptr_t(in + (first + rows) * columns_), uintptr_t(out + first * columns_)};
    if (k_ == 0) std::fill_n(cuts, rows, Cut{kNan + 1, 0});
    else if (k_ <= 16)
      with_constant<8>((k_ + 1) / 2, [&](auto half) { cut_by_insertion<2 * half>(rows, cuts, upcoming); });
    else
      for (int64_t r = 0; r < rows; ++r) cuts[r] = cut_by_bisection(&keys_[r * stride_]);

    for (int64_t r = 0; r < rows; ++r) {
      const int64_t offset = (first + r) * columns_;
      apply(cuts[r], &keys_[r * stride_], in + offset, out + offset, marks ? marks + offset : nullptr);
    }
  }

 private:
  using Key = IntLike<T>;
  using Keys = IntVec<T>;
  static constexpr Key kExcluded = std::numeric_limits<Key>::min(), kNan = std::numeric_limits<Key>::max() - 1;
  static constexpr int64_t kAllTies = std::numeric_limits<int64_t>::max();

  // A row keeps the keys above `key` and the first `ties` that equal it.
  struct Cut {
    Key key;
    int64_t ties;
  };

  // The addresses of the next block's input, which may not exist, and of this block's output.
  struct Upcoming {
    uintptr_t in, out;
  };

  // Integers in the order of the values, with both zeros equal and NaN on top.
  static PGN_INLINE Keys ordered(Vec<T> values) {
    const Keys magnitude = Keys(vabs(values));
    return values != values ? splat(kNan) : Keys(values) < 0 ? -magnitude : magnitude;
  }

  __attribute__((noinline)) void read_columns(int64_t first, int64_t rows, Keys* columns) const {
    for_each_column(&keys_[first], stride_, rows, kBlock,
                    [&](int64_t column, Keys keys) PGN_INLINE_LAMBDA { columns[column] = keys; });
  }

  // Each lane is a row, and its best keys so far sit sorted in registers: no branches, whatever the data.
  template <int Size>
  void cut_by_insertion(int64_t rows, Cut* cuts, Upcoming upcoming) const {
    Keys best[Size];
    // Spare places at the top are taken from the start, so that the last always holds the k-th largest.
    unroll<Size>([&](auto place) PGN_INLINE_LAMBDA { best[place] = splat(place < Size - k_ ? kNan + 1 : kExcluded); });
    for (int64_t at = 0; at < columns_; at += kBlock) {
      Keys columns[kBlock];
      read_columns(at, rows, columns);
      for (int64_t column = 0; column < std::min<int64_t>(kBlock, columns_ - at); ++column) {
        // A column is as large as a vector of the block, so memory is busy while the registers are.
        __builtin_prefetch(reinterpret_cast<const void*>(upcoming.in + (at + column) * kVectorBytes), 0, 2);
        __builtin_prefetch(reinterpret_cast<const void*>(upcoming.out + (at + column) * kVectorBytes), 1, 2);
        Keys incoming = columns[column];
        unroll<Size>([&](auto place) PGN_INLINE_LAMBDA {
          const Keys smaller = vmin(best[place], incoming);
          best[place] = vmax(best[place], incoming);
          incoming = smaller;
        });
      }
    }
    Keys ties{};
    unroll<Size>([&](auto place) PGN_INLINE_LAMBDA { ties -= best[place] == best[Size - 1]; });
    const Keys last = best[Size - 1];
    for (int r = 0; r < rows; ++r) cuts[r] = {last[r], ties[r]};
  }

  int64_t count_from(const Key* keys, Key lowest) const {
    int64_t count = 0;
    for (int64_t at = 0; at < padded_; at += kBlock) count += __builtin_popcountll(bits(load(keys + at) >= lowest));
    return count;
  }

  Cut cut_by_bisection(const Key* keys) const {
    Keys highest = splat(kExcluded);
    for (int64_t at = 0; at < padded_; at += kBlock) highest = vmax(highest, load(keys + at));
    // At least k keys reach `low`, and `above` keys, fewer than k, reach `high`.
    Key low = kExcluded, high = max_lanes(highest) + 1;
    int64_t above = 0;
    while (low + 1 < high) {
      const Key middle = (low >> 1) + (high >> 1) + (low & high & 1);
      const int64_t count = count_from(keys, middle);
      if (count == k_) return {middle, kAllTies};
      low = count > k_ ? middle : low;
      high = count > k_ ? high : middle;
      above = count > k_ ? above : count;
    }
    return {low, k_ - above};
  }

  PGN_INLINE void apply(Cut cut, const Key* keys, const T* in, T* out, uint8_t* marks) const {
    if (cut.key == kExcluded) cut = {kExcluded + 1, kAllTies};
    for_each_vector<T>(columns_, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
      const Keys found = load(keys + at);
      Keys keep = found >= cut.key;
      uint64_t tied = bits(found == cut.key);
      const int64_t ties_left = cut.ties - __builtin_popcountll(tied);
      if (ties_left < 0) [[unlikely]] {
        for (; cut.ties > 0; --cut.ties) tied &= tied - 1;
        keep = lane_numbers<T>() < __builtin_ctzll(tied) ? keep : found > cut.key;
        cut = {cut.key + 1, kAllTies};
      } else {
        cut.ties = ties_left;
      }
      store(out + at, keep ? load(in + at, count) : Vec<T>{}, count);
      if (marks) store_bytes(marks + at, load_bytes<T>(marks + at, count) - keep, count);
    });
  }

  int64_t columns_, padded_, stride_, k_;
  Buffer<Key> keys_;
};

}  // namespace PGN_ISA
}  // namespace pgn

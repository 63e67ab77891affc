// Keeps each row's k largest entries: finds the k-th largest without sorting, then makes one pass against it.
#pragma once

#include "common/array.h"
#include "common/parallel.h"
#include "common/rows.h"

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
    if (k_ == 0) std::fill_n(cuts, rows, Cut{kNan + 1, kAllTies});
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
  static constexpr Key kAllTies = -1;

  // A row keeps the keys above `key` and the first `ties` that equal it, or all of those.
  struct Cut {
    Key key;
    int64_t ties;
  };

  // The addresses of the next block's input, which may not exist, and of this block's output.
  struct Upcoming {
    uintptr_t in, out;

    // A vector of each for every vector inserted, so that memory is busy while the registers are.
    PGN_INLINE void fetch() {
      __builtin_prefetch(reinterpret_cast<const void*>(in), 0, 2);
      __builtin_prefetch(reinterpret_cast<const void*>(out), 1, 2);
      in += kVectorBytes, out += kVectorBytes;
    }
  };

  // Integers in the order of the values, with both zeros equal and NaN on top.
  static PGN_INLINE Keys ordered(Vec<T> values) {
    const Keys magnitude = Keys(vabs(values));
    return values != values ? splat(kNan) : Keys(values) < 0 ? -magnitude : magnitude;
  }

  // For each lane, its best keys so far, sorted, in registers: no branches, whatever the data.
  template <int Size>
  struct Leaders {
    Keys best[Size], runner_up = splat(kExcluded);

    // Spare places at the top are taken from the start, so that the last always holds the k-th largest.
    PGN_INLINE explicit Leaders(int64_t k) {
      unroll<Size>([&](auto place) PGN_INLINE_LAMBDA { best[place] = splat(place < Size - k ? kNan + 1 : kExcluded); });
    }

    PGN_INLINE void insert(Keys incoming) {
      unroll<Size>([&](auto place) PGN_INLINE_LAMBDA {
        const Keys smaller = vmin(best[place], incoming);
        best[place] = vmax(best[place], incoming);
        incoming = smaller;
      });
      runner_up = vmax(runner_up, incoming);
    }
  };

  static __attribute__((noinline)) void read_columns(const Key* keys, int64_t stride, int64_t rows, Keys* columns) {
    for_each_column(keys, stride, rows, kBlock,
                    [&](int64_t column, Keys found) PGN_INLINE_LAMBDA { columns[column] = found; });
  }

  // Writes the Depth largest keys of each lane of a row. Returns a key that none of those left out exceeds.
  template <int Depth>
  PGN_INLINE Key shortlist(const Key* keys, Key* to, Upcoming& upcoming) const {
    Leaders<Depth - 1> leaders(Depth - 1);
    for (int64_t at = 0; at < padded_; at += kBlock) upcoming.fetch(), leaders.insert(load(keys + at));
    unroll<Depth - 1>([&](auto place) PGN_INLINE_LAMBDA { store(to + place * kBlock, leaders.best[place]); });
    store(to + (Depth - 1) * kBlock, leaders.runner_up);
    return max_lanes(leaders.runner_up);
  }

  // Each lane is a row. Long rows are shortlisted first, which needs no transposing and fills all lanes.
  template <int Size>
  void cut_by_insertion(int64_t rows, Cut* cuts, Upcoming upcoming) const {
    // Deep enough for 99 of 100 random rows. The others are bisected.
    constexpr int kDepth = std::min<int>(Size + 1, 2 + ceil_div(4 * Size, kBlock)), kShortlist = kDepth * kBlock;
    alignas(64) Key shortlists[kBlock * kShortlist], left_out[kBlock];
    store(left_out, splat(kExcluded));
    const bool shorten = columns_ * (2 * kBlock - rows) > 3 * kBlock * kShortlist;
    for (int64_t r = 0; shorten && r < rows; ++r)
      left_out[r] = shortlist<kDepth>(&keys_[r * stride_], shortlists + r * kShortlist, upcoming);
    const Key* const keys = shorten ? shortlists : keys_.data();
    const int64_t stride = shorten ? kShortlist : stride_, length = shorten ? kShortlist : columns_;

    Leaders<Size> leaders(k_);
    for (int64_t at = 0; at < length; at += kBlock) {
      Keys columns[kBlock];
      read_columns(keys + at, stride, rows, columns);
      for (int64_t column = 0; column < std::min<int64_t>(kBlock, length - at); ++column) {
        if (!shorten) upcoming.fetch();
        leaders.insert(columns[column]);
      }
    }
    const Keys last = leaders.best[Size - 1];
    Keys ties{};
    unroll<Size>([&](auto place) PGN_INLINE_LAMBDA { ties -= leaders.best[place] == last; });
    ties = vmax(leaders.runner_up, load(left_out)) == last ? ties : splat(kAllTies);
    for (int r = 0; r < rows; ++r)
      cuts[r] = left_out[r] > last[r] ? cut_by_bisection(&keys_[r * stride_]) : Cut{last[r], ties[r]};
  }

  int64_t count_from(const Key* keys, Key lowest) const {
    int64_t count = 0;
    for (int64_t at = 0; at < padded_; at += kBlock) count += __builtin_popcountll(bits(load(keys + at) >= lowest));
    return count;
  }

  __attribute__((noinline)) Cut cut_by_bisection(const Key* keys) const {
    Keys highest = splat(kExcluded);
    for (int64_t at = 0; at < padded_; at += kBlock) highest = vmax(highest, load(keys + at));
    // At least k keys reach `low`, and `above` keys, fewer than k, reach `high`.
    Key low = kExcluded, high = max_lanes(highest) + 1;
    int64_t above = 0;
    // The cut is seldom far below the top, so the search steps down from there, at first by a factor of two.
    using Span = std::make_unsigned_t<Key>;
    constexpr Span kOctave = Span{1} << (std::numeric_limits<T>::digits - 1), kLongest = ~Span{0} / 8;
    for (Span step = kOctave; low + 1 < high; step = 4 * std::min(step, kLongest)) {
      const Key middle = high - Key(std::min<Span>(step, (Span(high) - Span(low)) / 2));
      const int64_t count = count_from(keys, middle);
      if (count == k_) return {middle, kAllTies};
      low = count > k_ ? middle : low;
      high = count > k_ ? high : middle;
      above = count > k_ ? above : count;
    }
    return {low, k_ - above};
  }

  PGN_INLINE void apply(Cut cut, Key* keys, const T* in, T* out, uint8_t* marks) const {
    if (cut.key == kExcluded) cut = {kExcluded + 1, kAllTies};
    if (cut.ties != kAllTies) [[unlikely]]
      drop_late_ties(cut, keys);
    for_each_vector<T>(columns_, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
      const Keys keep = load(keys + at) >= cut.key;
      store(out + at, keep ? load(in + at, count) : Vec<T>{}, count);
      if (marks) store_bytes(marks + at, load_bytes<T>(marks + at, count) - keep, count);
    });
  }

  void drop_late_ties(Cut cut, Key* keys) const {
    for (int64_t at = 0; at < padded_; at += kBlock) {
      const Keys found = load(keys + at);
      uint64_t late = bits(found == cut.key);
      for (; late && cut.ties > 0; --cut.ties) late &= late - 1;
      const Key first_late = __builtin_ctzll(late | uint64_t{1} << kBlock);
      store(keys + at, ((found == cut.key) & (lane_numbers<T>() >= first_late)) ? splat(kExcluded) : found);
    }
  }

  int64_t columns_, padded_, stride_, k_;
  Buffer<Key> keys_;
};

}  // namespace PGN_ISA
}  // namespace pgn

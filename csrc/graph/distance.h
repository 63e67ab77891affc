// Distances between two sets of points, and their gradients, always from the coordinates' differences.
#pragma once

#include "common/tiles.h"

namespace pgn {
inline namespace PGN_ISA {

struct AddSquaredDifference {
  static constexpr bool kUsesOwn = false;
  template <class V>
  PGN_INLINE V operator()(V sum, V left, V right, V) const {
    const V difference = left - right;
    return sum + difference * difference;
  }
};

template <class T>
struct AddAbsoluteDifference {
  static constexpr bool kUsesOwn = false;
  // Multiplying by a 1 that the compiler cannot see moves the addition to the idle multiply-add units.
  T one = [] {
    volatile T hidden = 1;
    return hidden;
  }();
  PGN_INLINE Vec<T> operator()(Vec<T> sum, Vec<T> left, Vec<T> right, Vec<T>) const {
    return kVectorBytes > 16 ? sum + vabs(left - right) * one : sum + vabs(left - right);
  }
};

struct AddWeightedDifference {
  static constexpr bool kUsesOwn = true;
  template <class V>
  PGN_INLINE V operator()(V sum, V weight, V other, V own) const {
    return sum + weight * (own - other);
  }
};

struct AddWeightedSign {
  static constexpr bool kUsesOwn = true;
  template <class V>
  PGN_INLINE V operator()(V sum, V weight, V other, V own) const {
    using Bits = IntVec<Lane<V>>;
    const V difference = own - other;
    const V signed_weight = V(Bits(weight) ^ (Bits(difference) & std::numeric_limits<Lane<Bits>>::min()));
    return difference != 0 ? sum + signed_weight : sum;
  }
};

// One graph's points. With no y, x is compared with itself and only half of the pairs need work.
template <class T>
struct PointSets {
  const T *x, *y;
  int64_t rows, columns, width;
  int p;
  bool symmetric;

  PointSets(const Array& xs, const Array& ys, int p, int64_t graph)
      : x(of_graph<T>(xs, graph)),
        y(of_graph<T>(ys.rank ? ys : xs, graph)),
        rows(xs.shape[1]),
        columns((ys.rank ? ys : xs).shape[1]),
        width(xs.shape[2]),
        p(p),
        symmetric(!ys.rank) {}

  int64_t cost() const { return (rows * columns + rows + columns) * (width + 32) / (2 * kLanes<T>)+300; }

  // Fills the first `used_rows` by `used_columns` of dist. Each thread calls done(row, height, column, length) on the
  // strips that it has finished, mirror images aside.
  template <class Done>
  void measure(int64_t used_rows, int64_t used_columns, T* dist, Done&& done) const {
    const TiledSum<T> job{.left = {x, width},
                          .right = Matrix<T>{y, width}.transposed(),
                          .rows = used_rows,
                          .depth = width,
                          .columns = used_columns,
                          .out = dist,
                          .out_stride = columns,
                          .upper_only = symmetric};
    const auto finish = [&](int64_t first_row, int64_t end_row, int64_t first_column, int64_t end_column) {
      for (int64_t column = first_column; column < end_column; column += kLanes<T>) {
        const int64_t length = std::min<int64_t>(kLanes<T>, end_column - column);
        const int64_t end = symmetric ? std::min(end_row, column + length) : end_row;
        for (int64_t row = first_row; row < end; row += kLanes<T>)
          finish_block(dist, row, std::min<int64_t>(kLanes<T>, end - row), column, length);
        done(first_row, end - first_row, column, length);
      }
    };
    const auto run = [&](auto step) {
      if (width < kLanes<T> || !are_few(used_rows, used_columns)) return sum_tiles(job, step, finish);
      sum_pairs(job, step);
      if (used_rows && used_columns) finish(0, used_rows, 0, used_columns);
    };
    if (p == 1) run(AddAbsoluteDifference<T>{});
    else run(AddSquaredDifference{});
  }

  // `gradient(pair, count)` gives the gradients of a run of distances. Either output may be null.
  template <class Gradient>
  void differentiate(const T* dist, Gradient&& gradient, T* grad_x, T* grad_y) const {
    const Buffer<T> weights(rows * columns);
    parallel_for(rows, columns, [&](int64_t begin, int64_t end) {
      const int64_t first = begin * columns;
      for_each_vector<T>((end - begin) * columns, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
        const Vec<T> d = load(dist + first + at, count), g = gradient(first + at, count);
        const Vec<T> weight = p == 1 ? (d == d ? g : d) : g / d;
        store(&weights[first + at], (g == 0) | (d == 0) ? Vec<T>{} : weight, count);
      });
    });
    if (symmetric) add_transpose(weights.data());

    // A point with no weight at all is left out, so that NaN under a mask goes nowhere.
    const Buffer<uint8_t> used_rows(rows), used_columns(columns, 0);
    for (int64_t row = 0; row < rows; ++row) {
      IntVec<T> any{};
      for_each_vector<T>(columns, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
        const auto used = load(&weights[row * columns + at], count) != 0;
        any |= used;
        if (!symmetric) store_bytes(&used_columns[at], load_bytes<T>(&used_columns[at], count) | used, count);
      });
      used_rows[row] = bits(any) != 0;
    }
    const Side xs{x, used_rows.data(), rows}, ys = symmetric ? xs : Side{y, used_columns.data(), columns};
    const Matrix<T> matrix{weights.data(), columns};
    if (grad_x) pull(matrix, xs, ys, grad_x);
    if (grad_y) pull(matrix.transposed(), ys, xs, grad_y);
  }

 private:
  struct Side {
    const T* points;
    const uint8_t* used;
    int64_t count;
  };

  // Whether tiles would be mostly empty.
  static bool are_few(int64_t rows, int64_t columns) { return std::min(rows, columns) <= 2 || rows * columns <= 64; }

  // Does a tiled job a pair at a time, with a coordinate in each lane. Partial sums keep long rows accurate.
  template <class Step>
  void sum_pairs(const TiledSum<T>& job, Step step) const {
    constexpr int64_t kRun = 64 * kLanes<T>;
    parallel_for(job.rows * job.columns, width / 8 + 10, [&](int64_t begin, int64_t end) {
      int64_t row = begin / job.columns, column = begin % job.columns;
      for (int64_t pair = begin; pair < end; ++pair) {
        Vec<T> total{};
        for (int64_t first = 0; first < width; first += kRun) {
          const T *a = x + row * width + first, *b = y + column * width + first;
          Vec<T> sum{};
          for_each_vector<T>(std::min(kRun, width - first), [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
            sum = step(sum, load(a + at, count), load(b + at, count), Vec<T>{});
          });
          total += sum;
        }
        job.out[row * columns + column] = sum_lanes(total);
        if (++column == job.columns) column = 0, ++row;
      }
    });
  }

  // Does a tiled job a row at a time, which needs no packing.
  template <class Step>
  void sum_rows(const TiledSum<T> job, Step step) const {
    parallel_for(job.rows, job.depth * (width / 8 + 4) + 10, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const T *own = job.own + row * job.columns, *weights = job.left.data + row * job.left.row_stride;
        T* const out = job.out + row * job.columns;
        std::fill_n(out, job.columns, T{0});
        for (int64_t k = 0; k < job.depth; ++k) {
          if (!job.depth_mask[k]) continue;
          const Vec<T> weight = splat(weights[k * job.left.column_stride]);
          const T* other = job.right.data + k * job.columns;
          for_each_vector<T>(job.columns, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
            store(out + at, step(load(out + at, count), weight, load(other + at, count), load(own + at, count)), count);
          });
        }
      }
    });
  }

  PGN_INLINE void finish_block(T* dist, int64_t row, int64_t height, int64_t column, int64_t length) const {
    T *block = dist + row * columns + column, *mirror = dist + column * columns + row;
    const int64_t stride = columns;
    for (int64_t r = 0; p == 2 && r < height; ++r)
      store(block + r * stride, vsqrt(load(block + r * stride, length)), length);
    if (symmetric && row < column)
      for_each_column(block, stride, height, length,
                      [&](int64_t c, Vec<T> values) PGN_INLINE_LAMBDA { store(mirror + c * stride, values); });
  }

  void add_transpose(T* square) const {
    const int64_t size = rows;
    parallel_for(ceil_div(size, kLanes<T>), 4 * size, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin * kLanes<T>; i < end * kLanes<T>; i += kLanes<T>) {
        for (int64_t j = i; j < size; j += kLanes<T>) {
          T *upper = square + i * size + j, *lower = square + j * size + i;
          for_each_column(upper, size, size - i, size - j, [&](int64_t c, Vec<T> values) PGN_INLINE_LAMBDA {
            store(lower + c * size, load(lower + c * size, size - i) + values, size - i);
          });
          if (j == i) continue;
          for_each_column(lower, size, size - j, size - i, [&](int64_t c, Vec<T> values) PGN_INLINE_LAMBDA {
            store(upper + c * size, values, size - j);
          });
        }
      }
    });
  }

  void pull(Matrix<T> weights, Side own, Side other, T* grad) const {
    const TiledSum<T> job{.left = weights,
                          .right = {other.points, width},
                          .rows = unpadded(own.used, own.count),
                          .depth = unpadded(other.used, other.count),
                          .columns = width,
                          .out = grad,
                          .out_stride = width,
                          .depth_mask = other.used,
                          .own = own.points};
    const auto run = [&](auto step) {
      if (job.depth <= 64 && are_few(job.rows, job.depth)) sum_rows(job, step);
      else sum_tiles(job, step);
    };
    if (p == 1) run(AddWeightedSign{});
    else run(AddWeightedDifference{});
    for (int64_t point = 0; point < own.count; ++point)
      if (!own.used[point]) std::fill_n(grad + point * width, width, T{0});
  }
};

}  // namespace PGN_ISA
}  // namespace pgn

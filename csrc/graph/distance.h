// Distances between two sets of points, as metric.h defines them, and their gradients:
//   grad_x[i] = Σ_j weight[i][j] · direction(x[i], y[j]), and likewise for y,
// where for a distance d with gradient g, the weight and direction are g and sign(x - y) for L1, g / d and x - y for
// L2, and g and x̂ - ŷ for cosine, whose sum is then carried back through x̂ = x / |x|.
//
// Where it does not cancel, a distance comes from a form that saves an operation for each coordinate:
//   Σ|x - y| = 2 Σmax(x, y) - Σx - Σy,   Σ(x - y)² = Σx² + Σy² - 2 x·y.
// Any pair for which it does is measured again from its differences.
#pragma once

#include <atomic>
#include <tuple>

#include "common/tiles.h"
#include "graph/metric.h"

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

// Multiplying by a 1 that the compiler cannot see moves an addition to the idle multiply-add units.
template <class T>
T hidden_one() {
  volatile T one = 1;
  return one;
}

template <class T>
struct AddAbsoluteDifference {
  static constexpr bool kUsesOwn = false;
  T one = hidden_one<T>();
  PGN_INLINE Vec<T> operator()(Vec<T> sum, Vec<T> left, Vec<T> right, Vec<T>) const {
    return kVectorBytes > 16 ? sum + vabs(left - right) * one : sum + vabs(left - right);
  }
};

template <class T, bool Multiplies>
struct AddLarger {
  static constexpr bool kUsesOwn = false;
  T one = hidden_one<T>();
  PGN_INLINE Vec<T> operator()(Vec<T> sum, Vec<T> left, Vec<T> right, Vec<T>) const {
    return Multiplies ? sum + vmax(left, right) * one : sum + vmax(left, right);
  }
};

// Zen 5 takes maxima on its adders, and so gains from multiplying. This feature tells it from earlier Zens.
inline bool maxima_occupy_adders() {
#ifdef __AVX512F__
  return __builtin_cpu_supports("avx512vp2intersect");
#else
  return false;
#endif
}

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

// Points divided by their lengths. One of length 0 stays 0.
template <class T>
struct Directions {
  Buffer<T> units, inverse_lengths;

  Directions() = default;
  Directions(const T* points, int64_t count, int64_t width) : units(count * width), inverse_lengths(count) {
    parallel_for(count, width / 4 + 30, [&](int64_t begin, int64_t end) {
      for (int64_t point = begin; point < end; ++point) {
        const T* const from = points + point * width;
        const double inverse = inverse_length(from, width);
        // In two steps, as the inverse of a tiny length is out of T's range.
        const T boost = inverse > 0x1p100 ? 0x1p64 : 1, rest = T(inverse / boost);
        inverse_lengths[point] = T(inverse);
        for_each_vector<T>(width, [&](int64_t at, int64_t size) PGN_INLINE_LAMBDA {
          store(&units[point * width + at], load(from + at, size) * boost * rest, size);
        });
      }
    });
  }

  // From the gradient of a direction to that of its point.
  void carry_back(int64_t point, int64_t width, T* grad) const {
    const T *unit = &units[point * width], radial = dot(grad, unit, width), inverse = inverse_lengths[point];
    for_each_vector<T>(width, [&](int64_t at, int64_t size) PGN_INLINE_LAMBDA {
      store(grad + at, (load(grad + at, size) - radial * load(unit + at, size)) * inverse, size);
    });
  }
};

// One graph's points. With no y, x is compared with itself and only half of the pairs need work.
template <class T>
class PointSets {
 public:
  const T *x, *y;  // for cosine, their directions
  const int64_t rows, columns, width;
  const int p;
  const bool symmetric;

  PointSets(const Array& xs, const Array& ys, int p, int64_t graph)
      : x(of_graph<T>(xs, graph)),
        y(of_graph<T>(ys.rank ? ys : xs, graph)),
        rows(xs.shape[1]),
        columns((ys.rank ? ys : xs).shape[1]),
        width(xs.shape[2]),
        p(p),
        symmetric(!ys.rank) {
    if (p != kCosine) return;
    x_directions_ = Directions<T>(x, rows, width);
    if (!symmetric) y_directions_ = Directions<T>(y, columns, width);
    x = x_directions_.units.data(), y = symmetric ? x : y_directions_.units.data();
  }

  static int64_t cost(int64_t rows, int64_t columns, int64_t width) {
    return (rows * columns + rows + columns) * (width + 32) / (2 * kLanes<T>)+300;
  }

  // Fills the first `used_rows` by `used_columns` of dist. Each thread calls done(row, height, column, length) on the
  // strips that it has finished, mirror images aside. Only pairs that `pairs` allows decide how that is done.
  template <class Done>
  void measure(int64_t used_rows, int64_t used_columns, const PairMask<T>& pairs, T* dist, Done&& done) const {
    const bool expands = suits_expansion(used_rows, used_columns, pairs);
    const OwnSums of_x = expands ? own_sums(x, used_rows) : OwnSums{};
    const OwnSums of_y = expands && !symmetric ? own_sums(y, used_columns) : OwnSums{};
    const TiledSum<T> sum{.left = {x, width},
                          .right = Matrix<T>{y, width}.transposed(),
                          .rows = used_rows,
                          .depth = width,
                          .columns = used_columns,
                          .out = dist,
                          .out_stride = columns,
                          .upper_only = symmetric};
    const auto finish = [&](int64_t first_row, int64_t end_row, int64_t first_column, int64_t end_column)
                            __attribute__((noinline)) {
                              for (int64_t column = first_column; column < end_column; column += kLanes<T>) {
                                const int64_t length = std::min<int64_t>(kLanes<T>, end_column - column);
                                const int64_t end = symmetric ? std::min(end_row, column + length) : end_row;
                                for (int64_t row = first_row; row < end; row += kLanes<T>)
                                  finish_block(dist, row, std::min<int64_t>(kLanes<T>, end - row), column, length, of_x,
                                               symmetric ? of_x : of_y);
                                done(first_row, end - first_row, column, length);
                              }
                            };
    const auto run = [&](auto step) {
      if (width < kLanes<T> || !are_few(used_rows, used_columns)) return sum_tiles(sum, step, finish);
      sum_pairs(sum, step);
      if (used_rows && used_columns) finish(0, used_rows, 0, used_columns);
    };
    if (p == kL1 && expands && maxima_occupy_adders()) sum_tiles(sum, AddLarger<T, true>{}, finish);
    else if (p == kL1 && expands) sum_tiles(sum, AddLarger<T, false>{}, finish);
    else if (p == kL1) run(AddAbsoluteDifference<T>{});
    else if (p == kL2 && !expands) run(AddSquaredDifference{});
    else run(MultiplyAdd{});
  }

  // `gradient(pair, count)` gives the gradients of a run of distances, times `divisor`. Dividing comes last, as the
  // weights of very small or large points would otherwise be out of range. Either output may be null.
  template <class Gradient>
  void differentiate(const T* dist, Gradient&& gradient, T divisor, T* grad_x, T* grad_y) const {
    const Buffer<T> weights(rows * columns);
    parallel_for(rows, columns, [&](int64_t begin, int64_t end) {
      const int64_t first = begin * columns;
      for_each_vector<T>((end - begin) * columns, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
        const Vec<T> d = load(dist + first + at, count), g = gradient(first + at, count);
        const Vec<T> weight = p == kL2 ? g / d : d == d ? g : d;
        store(&weights[first + at], ((g == 0) | (d == 0)) ? Vec<T>{} : weight, count);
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
    const Side xs{x, used_rows.data(), rows, &x_directions_};
    const Side ys = symmetric ? xs : Side{y, used_columns.data(), columns, &y_directions_};
    const Matrix<T> matrix{weights.data(), columns};
    if (grad_x) sum_directions(matrix, xs, ys, divisor, grad_x);
    if (grad_y) sum_directions(matrix.transposed(), ys, xs, divisor, grad_y);
  }

 private:
  struct Side {
    const T* points;
    const uint8_t* used;
    int64_t count;
    const Directions<T>* directions;
  };

  // Partial sums of this many coordinates keep long rows accurate.
  static constexpr int64_t kRun = 64 * kLanes<T>;
  // A sum of squares below this may have lost terms to underflow. That takes a coordinate below kTinyCoordinate: the
  // differences of larger ones are 0 or have squares above it.
  static constexpr T kTinySquare = sizeof(T) == 4 ? 0x1p-104 : 0x1p-960;
  static constexpr T kTinyCoordinate = sizeof(T) == 4 ? 0x1p-29 : 0x1p-428;
  // The share of its two points' sizes that an expanded form must keep, so as to lose only three bits.
  static constexpr T kLeastShare = 1.0 / 8;

  // For each point, Σx and Σ|x| for L1, and Σx² twice for L2. Both are null if the forms are not expanded.
  struct OwnSums {
    Buffer<T> terms, sizes;
  };

  std::pair<T, T> own_sum(const T* point) const {
    Vec<T> terms{}, sizes{};
    for (int64_t first = 0; first < width; first += kRun) {
      Vec<T> run_terms{}, run_sizes{};
      for_each_vector<T>(std::min(kRun, width - first), [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
        const Vec<T> values = load(point + first + at, count);
        run_terms += p == kL1 ? values : values * values, run_sizes += vabs(values);
      });
      terms += run_terms, sizes += run_sizes;
    }
    const T term = sum_lanes(terms);
    return {term, p == kL1 ? sum_lanes(sizes) : term};
  }

  OwnSums own_sums(const T* points, int64_t count) const {
    OwnSums sums{Buffer<T>(count), Buffer<T>(count)};
    parallel_for(count, width / 8 + 20, [&](int64_t begin, int64_t end) {
      for (int64_t point = begin; point < end; ++point)
        std::tie(sums.terms[point], sums.sizes[point]) = own_sum(points + point * width);
    });
    return sums;
  }

  // Whether the work is worth it, and a sample of pairs is far enough apart that few will need measuring again.
  bool suits_expansion(int64_t used_rows, int64_t used_columns, const PairMask<T>& pairs) const {
    constexpr int64_t kFromPoints = 24, kFromWidth = 48, kSamples = 5;
    if (p == kCosine || std::min(used_rows, used_columns) < kFromPoints || width < kFromWidth) return false;
    int votes = 0;
    for (int64_t sample = 0; sample < kSamples; ++sample) {
      const int64_t row = sample * used_rows / kSamples, column = (row + sample * sample + 1) % used_columns;
      if (!pairs.allows(row, column, 1)[0]) continue;
      const T sizes = own_sum(x + row * width).second + own_sum(y + column * width).second;
      const T sum = sum_differences(row, column);
      votes += sum >= 1.5 * kLeastShare * sizes && (sum > kTinySquare || sizes == 0) && sizes < kInfinity<T> ? 1 : -2;
    }
    return votes > 0;
  }

  Directions<T> x_directions_, y_directions_;
  enum class Tiny { unknown, absent, present };
  mutable std::atomic<Tiny> tiny_coordinates_{Tiny::unknown};

  // Looked for only once a pair needs it, so that equal points, such as padding, are not all measured twice.
  bool has_tiny_coordinates() const {
    const auto holds_any = [](const T* values, int64_t size) {
      IntVec<T> any{};
      for_each_vector<T>(size, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
        const Vec<T> magnitude = vabs(load(values + at, count));
        any |= (magnitude > 0) & (magnitude < kTinyCoordinate);
      });
      return bits(any) != 0;
    };
    if (tiny_coordinates_ == Tiny::unknown) {
      const bool found = holds_any(x, rows * width) || (!symmetric && holds_any(y, columns * width));
      tiny_coordinates_ = found ? Tiny::present : Tiny::absent;
    }
    return tiny_coordinates_ == Tiny::present;
  }

  // Whether tiles would be mostly empty.
  static bool are_few(int64_t rows, int64_t columns) { return std::min(rows, columns) <= 2 || rows * columns <= 64; }

  // One pair's sum, with a coordinate in each lane.
  template <class Step>
  PGN_INLINE T sum_pair(int64_t row, int64_t column, Step step) const {
    Vec<T> total{};
    for (int64_t first = 0; first < width; first += kRun) {
      const T *a = x + row * width + first, *b = y + column * width + first;
      Vec<T> sum{};
      for_each_vector<T>(std::min(kRun, width - first), [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
        sum = step(sum, load(a + at, count), load(b + at, count), Vec<T>{});
      });
      total += sum;
    }
    return sum_lanes(total);
  }

  // Does a tiled sum a pair at a time.
  template <class Step>
  void sum_pairs(const TiledSum<T>& sum, Step step) const {
    parallel_for(sum.rows * sum.columns, width / 8 + 10, [&](int64_t begin, int64_t end) {
      int64_t row = begin / sum.columns, column = begin % sum.columns;
      for (int64_t pair = begin; pair < end; ++pair) {
        sum.out[row * columns + column] = sum_pair(row, column, step);
        if (++column == sum.columns) column = 0, ++row;
      }
    });
  }

  // Does a tiled sum a row at a time, which needs no packing.
  template <class Step>
  void sum_rows(const TiledSum<T> sum, Step step) const {
    parallel_for(sum.rows, sum.depth * (width / 8 + 4) + 10, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const T *own = sum.own + row * sum.columns, *weights = sum.left.data + row * sum.left.row_stride;
        T* const out = sum.out + row * sum.columns;
        std::fill_n(out, sum.columns, T{0});
        for (int64_t k = 0; k < sum.depth; ++k) {
          if (!sum.depth_mask[k]) continue;
          const Vec<T> weight = splat(weights[k * sum.left.column_stride]);
          const T* other = sum.right.data + k * sum.columns;
          for_each_vector<T>(sum.columns, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
            store(out + at, step(load(out + at, count), weight, load(other + at, count), load(own + at, count)), count);
          });
        }
      }
    });
  }

  __attribute__((noinline)) T sum_differences(int64_t row, int64_t column) const {
    return p == kL1 ? sum_pair(row, column, AddAbsoluteDifference<T>{}) : sum_pair(row, column, AddSquaredDifference{});
  }

  // A distance that its tile left in doubt. `sum` is that of its differences, or NaN if that is not known yet.
  __attribute__((noinline)) T measure_again(int64_t row, int64_t column, T sum) const {
    if (sum != sum) sum = sum_differences(row, column);
    if (p != kL2) return p == kL1 ? sum : sum / 2;
    const bool is_self = symmetric && row == column;
    const bool out_of_range = sum == kInfinity<T> || (sum < kTinySquare && !is_self && has_tiny_coordinates());
    return out_of_range ? T(l2_distance(x + row * width, y + column * width, width)) : std::sqrt(sum);
  }

  // Turns a block of sums into distances, and copies it to its mirror image.
  __attribute__((noinline)) void finish_block(T* dist, int64_t row, int64_t height, int64_t column, int64_t length,
                                              const OwnSums& of_x, const OwnSums& of_y) const {
    T *block = dist + row * columns + column, *mirror = dist + column * columns + row;
    const int64_t stride = columns;
    const uint64_t inside = (uint64_t{1} << length) - 1;
    const auto finish_rows = [&](auto finish_row) PGN_INLINE_LAMBDA {
      for (int64_t r = 0; r < height; ++r) {
        Vec<T> values = load(block + r * stride, length), known = splat(std::numeric_limits<T>::quiet_NaN());
        uint64_t doubtful = bits(finish_row(row + r, values, known)) & inside;
        store(block + r * stride, values, length);
        for (; doubtful; doubtful &= doubtful - 1) {
          const int lane = __builtin_ctzll(doubtful);
          block[r * stride + lane] = measure_again(row + r, column + lane, known[lane]);
        }
      }
    };
    if (of_x.terms.data()) {
      const Vec<T> terms = load(&of_y.terms[column], length), sizes = load(&of_y.sizes[column], length);
      finish_rows([&](int64_t own, Vec<T>& values, Vec<T>& known) PGN_INLINE_LAMBDA {
        const Vec<T> size = sizes + of_x.sizes[own], rest = 2 * values - (terms + of_x.terms[own]);
        const Vec<T> sums = p == kL1 ? rest : -rest;
        values = p == kL1 ? sums : vsqrt(vabs(sums));
        const auto is_self = lane_numbers<T>() == IntLike<T>(symmetric ? own - column : -1);
        known = ((size == 0) | (is_self & (size < kInfinity<T>))) ? Vec<T>{} : known;
        return ~((sums >= vmax(kLeastShare * size, splat(kTinySquare))) & (sums < kInfinity<T>)&(size == size));
      });
    } else if (p == kL2) {
      finish_rows([](int64_t, Vec<T>& values, Vec<T>& known) PGN_INLINE_LAMBDA {
        known = values, values = vsqrt(values);
        return (known < kTinySquare) | (known == kInfinity<T>);
      });
    } else if (p == kCosine) {
      finish_rows([](int64_t, Vec<T>& values, Vec<T>&) PGN_INLINE_LAMBDA {
        values = 1 - values;
        return values < kLeastShare / 2;
      });
    }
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

  void sum_directions(Matrix<T> weights, Side own, Side other, T divisor, T* grad) const {
    const TiledSum<T> sum{.left = weights,
                          .right = {other.points, width},
                          .rows = unpadded(own.used, own.count),
                          .depth = unpadded(other.used, other.count),
                          .columns = width,
                          .out = grad,
                          .out_stride = width,
                          .depth_mask = other.used,
                          .own = own.points};
    const auto run = [&](auto step) {
      if (sum.depth <= 64 && are_few(sum.rows, sum.depth)) sum_rows(sum, step);
      else sum_tiles(sum, step);
    };
    if (p == kL1) run(AddWeightedSign{});
    else run(AddWeightedDifference{});
    const T factor = 1 / divisor;
    const bool rescales = p == kCosine || factor != 1;
    parallel_for(own.count, rescales ? width / 4 + 4 : 1, [&](int64_t begin, int64_t end) {
      for (int64_t point = begin; point < end; ++point) {
        T* const sums = grad + point * width;
        if (!own.used[point]) std::fill_n(sums, width, T{0});
        if (!own.used[point] || !rescales) continue;
        if (p == kCosine) own.directions->carry_back(point, width, sums);
        for (int64_t at = 0; at < width; ++at) sums[at] *= factor;
      }
    });
  }
};

}  // namespace PGN_ISA
}  // namespace pgn

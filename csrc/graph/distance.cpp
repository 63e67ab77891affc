// dist[i][j] = distance(x[i], y[j]), and adj = 1 - (dist - min) / (max - min) over each graph's allowed pairs.
#include "graph/distance.h"

#include <mutex>

#include "graph/graph.h"
#include "graph/topk.h"

namespace pgn {
namespace {

// Calls body(points, graph) for each graph of the batch.
template <class Body>
void for_each_point_set(const Array& x, const Array& y, int p, Body&& body) {
  with_float_type(x, [&]<class T>(T) {
    for_each_graph(x.shape[0], PointSets<T>::cost(x.shape[1], (y.rank ? y : x).shape[1], x.shape[2]),
                   [&](int64_t graph) { body(PointSets<T>(x, y, p, graph), graph); });
  });
}

// Whether x and y are sets of points, and each of `matrices` has an entry for each pair.
bool are_pairs(const Array& x, const Array& y, const auto&... matrices) {
  const int64_t columns = (y.rank ? y : x).shape[1];
  return x.rank == 3 && (y.rank ? y.is({x.shape[0], columns, x.shape[2]}) : !y) &&
         (matrices.is({x.shape[0], x.shape[1], columns}) && ...);
}

template <class T>
struct Extremes {
  T low = kInfinity<T>, high = -kInfinity<T>;

  bool flat() const { return high <= low; }  // also when no pair is allowed

  // NaN in either makes both NaN, so the order of merging never matters.
  void merge(Extremes other) {
    if (other.low != other.low) *this = other;
    else if (low == low) low = std::min(low, other.low), high = std::max(high, other.high);
  }
};

// Over the allowed pairs in a block.
template <class T>
Extremes<T> find_extremes(const T* dist, const PairMask<T> mask, int64_t first_row, int64_t rows, int64_t first_column,
                          int64_t columns) {
  Vec<T> low = splat(kInfinity<T>), high = -low, sum{};  // no distance is negative, so only NaN makes the sum NaN
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    mask.for_each_run(row, first_column, columns, [&](int64_t at, int64_t count, auto allowed) PGN_INLINE_LAMBDA {
      const Vec<T> d = load(dist + row * mask.columns + at, count);
      low = allowed ? vmin(d, low) : low;
      high = allowed ? vmax(d, high) : high;
      sum = allowed ? sum + d : sum;
    });
  }
  const T total = sum_lanes(sum);
  return total != total ? Extremes<T>{total, total} : Extremes<T>{min_lanes(low), max_lanes(high)};
}

// Without `roles`, dist is adj. With them, dist is kept for the gradient, and allowed pairs get `role`.
template <class T>
void scale_row(T* dist, const PairMask<T> mask, Extremes<T> extremes, int64_t row, T* adj, uint8_t* roles, int role) {
  const int64_t first = row * mask.columns;
  const T range = extremes.high - extremes.low;
  mask.for_each_run(row, 0, mask.columns, [&](int64_t at, int64_t count, auto allowed) PGN_INLINE_LAMBDA {
    const Vec<T> d = allowed ? load(dist + first + at, count) : Vec<T>{};
    const Vec<T> scaled = extremes.flat() ? splat(T{1}) : 1 - (d - extremes.low) / range;
    store(adj + first + at, allowed ? scaled : Vec<T>{}, count);
    if (!roles) return;
    store(dist + first + at, d, count);
    store_bytes(roles + first + at, allowed & role, count);
  });
}

constexpr int kDropped = 1, kKept = 2;

// The gradient that each pair at the minimum, and each at the maximum, gets on top of its own, times their gap.
template <class T>
std::pair<T, T> extreme_gradients(const T* grad, const T* dist, const uint8_t* roles, Extremes<T> extremes,
                                  int64_t pairs) {
  constexpr int64_t kRun = 1024;  // short enough to sum, and to count, in float32
  const T range = extremes.high - extremes.low;
  double to_low = 0, to_high = 0, lows = 0, highs = 0;
  for (int64_t first = 0; first < pairs; first += kRun) {
    Vec<T> run_to_low{}, run_to_high{}, run_lows{}, run_highs{};
    for_each_vector<T>(std::min(kRun, pairs - first), [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
      const auto role = load_bytes<T>(roles + first + at, count);
      const Vec<T> d = load(dist + first + at, count), g = role == kKept ? load(grad + first + at, count) : Vec<T>{};
      run_to_low += g * (extremes.high - d);
      run_to_high += g * (d - extremes.low);
      run_lows += ((role != 0) & (d == extremes.low)) ? splat(T{1}) : Vec<T>{};
      run_highs += ((role != 0) & (d == extremes.high)) ? splat(T{1}) : Vec<T>{};
    });
    to_low += sum_lanes(run_to_low), to_high += sum_lanes(run_to_high);
    lows += sum_lanes(run_lows), highs += sum_lanes(run_highs);
  }
  return {T(to_low / range / lows), T(to_high / range / highs)};
}

}  // namespace

template <>
void distances<kIsa>(Array x, Array y, int p, Array dist) {
  require(are_pairs(x, y, dist));
  if (!dist) return;
  for_each_point_set(x, y, p, [&]<class T>(const PointSets<T>& points, int64_t graph) {
    points.measure(points.rows, points.columns, PairMask<T>{points.columns, nullptr, nullptr, nullptr},
                   of_graph<T>(dist, graph), [](auto...) {});
  });
}

template <>
void distances_backward<kIsa>(Array grad, Array x, Array y, int p, Array dist, bool, bool, Array grad_x, Array grad_y) {
  require(are_pairs(x, y, grad, dist));
  if (!grad_x && !grad_y) return;
  for_each_point_set(x, y, p, [&]<class T>(const PointSets<T>& points, int64_t graph) {
    const T* g = of_graph<T>(grad, graph);
    points.differentiate(
        of_graph<T>(dist, graph), [g](int64_t pair, int64_t count) PGN_INLINE_LAMBDA { return load(g + pair, count); },
        T{1}, of_graph<T>(grad_x, graph), of_graph<T>(grad_y, graph));
  });
}

template <>
void minmax<kIsa>(Array x, Array y, int p, Array mask, Array y_mask, Array edge_mask, std::optional<int64_t> top_k,
                  std::optional<double> diagonal, bool for_gradient, Array adj, Array dist, Array roles,
                  Array extremes) {
  require(are_pairs(x, y, adj) && masks_fit(adj, mask, y_mask, edge_mask) && keeps_some_of(adj, top_k.value_or(0)) &&
          (!diagonal || adj.shape[1] == adj.shape[2]));
  if (!adj && !extremes) return;
  for_each_point_set(x, y, p, [&]<class T>(const PointSets<T>& points, int64_t graph) {
    const int64_t rows = points.rows, columns = points.columns, block = RowSelector<T>::kBlock;
    const PairMask<T> pairs{columns, of_graph<uint8_t>(mask, graph),
                            of_graph<uint8_t>(points.symmetric ? mask : y_mask, graph),
                            of_graph<uint8_t>(edge_mask, graph), diagonal.has_value()};
    T *out = of_graph<T>(adj, graph), *d = for_gradient ? of_graph<T>(dist, graph) : out;
    uint8_t* marks = of_graph<uint8_t>(roles, graph);

    const int64_t used_rows = unpadded(pairs.row_mask, rows), used_columns = unpadded(pairs.column_mask, columns);
    Extremes<T> found;
    std::mutex merging;
    points.measure(used_rows, used_columns, pairs, d, [&](int64_t row, int64_t height, int64_t column, int64_t length) {
      Extremes<T> own = find_extremes(d, pairs, row, height, column, length);
      // Only an edge mask can allow a pair's mirror image and not the pair.
      if (points.symmetric && pairs.edge_mask) own.merge(find_extremes(d, pairs, column, length, row, height));
      const std::lock_guard lock(merging);
      found.merge(own);
    });
    if (T* saved = of_graph<T>(extremes, graph)) saved[0] = found.low, saved[1] = found.high;
    if (!out) return;

    const int64_t block_cost = top_k ? RowSelector<T>::block_cost(columns) : 4 * columns;
    parallel_for(ceil_div(used_rows, block), block_cost, [&](int64_t begin, int64_t end) {
      std::optional<RowSelector<T>> selector;
      if (top_k) selector.emplace(rows, columns, *top_k);
      for (int64_t first = begin * block; first < end * block; first += block) {
        const int64_t count = std::min(block, used_rows - first);
        for (int64_t row = first; row < first + count; ++row)
          scale_row(d, pairs, found, row, out, marks, top_k ? kDropped : kKept);
        if (top_k) selector->select(out, pairs, first, count, out, marks);
        for (int64_t row = first; diagonal && row < first + count; ++row)
          if (is_real(pairs.row_mask, row) && is_real(pairs.column_mask, row)) out[row * columns + row] = T(*diagonal);
      }
    });
    const int64_t padding = used_rows * columns, total = rows * columns;
    std::fill(out + padding, out + total, T{0});
    if (marks) std::fill(d + padding, d + total, T{0}), std::fill(marks + padding, marks + total, 0);
  });
}

template <>
void minmax_backward<kIsa>(Array grad, Array x, Array y, int p, Array dist, Array roles, Array extremes, bool, bool,
                           Array grad_x, Array grad_y) {
  require(are_pairs(x, y, grad, dist, roles) && extremes.is({x.shape[0], 2}));
  if (!grad_x && !grad_y) return;
  for_each_point_set(x, y, p, [&]<class T>(const PointSets<T>& points, int64_t graph) {
    const T *g = of_graph<T>(grad, graph), *d = of_graph<T>(dist, graph), *saved = of_graph<T>(extremes, graph);
    const uint8_t* marks = of_graph<uint8_t>(roles, graph);
    const Extremes<T> found{saved[0], saved[1]};
    const auto shares = extreme_gradients(g, d, marks, found, points.rows * points.columns);
    // The gradients of points of ordinary size can take the division at once, which saves a pass over the result.
    const T range = found.high - found.low, divisor = range < 0x1p-30 || range > 0x1p30 ? range : 1;
    const T factor = divisor / range;
    const auto gradient = [=](int64_t pair, int64_t count) PGN_INLINE_LAMBDA {
      if (found.flat()) return Vec<T>{};
      const auto role = load_bytes<T>(marks + pair, count);
      const Vec<T> distance = load(d + pair, count);
      Vec<T> total = role == kKept ? -load(g + pair, count) : Vec<T>{};
      total = distance == found.low ? total + shares.first : total;
      total = distance == found.high ? total + shares.second : total;
      return role != 0 ? total * factor : Vec<T>{};
    };
    points.differentiate(d, gradient, divisor, of_graph<T>(grad_x, graph), of_graph<T>(grad_y, graph));
  });
}

}  // namespace pgn

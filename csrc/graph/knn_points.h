// What the nearest-neighbour kernels work on: two sets of points, a metric, and the graphs that they form.
// A point's id is its row in the whole batch.
#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "common/batch.h"
#include "graph/metric.h"

namespace pgn {
inline namespace PGN_ISA {

using Ids = std::span<const int64_t>;

// Rows take their neighbours from columns.
struct Graph {
  Ids rows, columns;
};

// The points of x or of y.
class Points {
 public:
  // Calls body(const float*) or body(const double*).
  template <class Body>
  PGN_INLINE auto read(int64_t id, Body&& body) const {
    return is_double ? body(at<double>(id)) : body(at<float>(id));
  }

  Points(const Array& array, int p)
      : count(array.shape[0] * array.shape[1]),
        width(array.shape[2]),
        is_double(array.dtype == DType::float64),
        data_(array.data) {
    if (p != kCosine) return;
    inverse_lengths_ = Buffer<double>(count);
    parallel_for(count, width / 4 + 30, [&](int64_t begin, int64_t end) {
      for (int64_t id = begin; id < end; ++id)
        inverse_lengths_[id] = read(id, [&](const auto* point) { return inverse_length(point, width); });
    });
  }

  template <class T>
  const T* at(int64_t id) const {
    return static_cast<const T*>(data_) + id * width;
  }
  int64_t bytes_per_point() const { return width * (is_double ? 8 : 4); }
  const char* bytes(int64_t id) const { return static_cast<const char*>(data_) + id * bytes_per_point(); }

  // What the metric multiplies a point by before it compares it.
  double scale(int64_t id) const { return inverse_lengths_.data() ? inverse_lengths_[id] : 1; }

  const int64_t count, width;
  const bool is_double;

 private:
  const void* data_;
  Buffer<double> inverse_lengths_;
};

class NeighbourProblem {
 public:
  NeighbourProblem(const Array& xs, const Array& ys, int p, const Array& batch, const Array& mask, const Array& y_mask,
                   const Array& edge_mask, bool skip_self)
      : p(p),
        symmetric(!ys.rank),
        skip_self(skip_self),
        x(xs, p),
        own_y(ys, p),
        y(symmetric ? x : own_y),
        columns_((symmetric ? xs : ys).shape[1]),
        edge_mask_(edge_mask.as<uint8_t>()) {
    row_ids_ = real_ids(x.count, mask.as<uint8_t>());
    if (!symmetric) column_ids_ = real_ids(y.count, y_mask.as<uint8_t>());
    if (batch) group_by_label(batch.as<int64_t>());
    else group_by_position(xs.shape[1]);
  }
  NeighbourProblem(const NeighbourProblem&) = delete;

  static bool fits(const Array& x, const Array& y, int p, const Array& batch, const Array& mask, const Array& y_mask,
                   const Array& edge_mask) {
    const int64_t graphs = x.shape[0], rows = x.shape[1], columns = (y.rank ? y : x).shape[1];
    return x.rank == 3 && (y.rank ? y.is({graphs, columns, x.shape[2]}) && y.dtype == x.dtype : !y) &&
           (x.dtype == DType::float32 || x.dtype == DType::float64) && kCosine <= p && p <= kL2 &&
           std::max(rows, columns) < std::numeric_limits<int32_t>::max() &&
           (!batch || (graphs == 1 && !y.rank && batch.is({rows}))) && mask.is_null_or({graphs, rows}) &&
           y_mask.is_null_or({graphs, columns}) && edge_mask.is_null_or({graphs, rows, columns});
  }

  // Calls body(graph) for each that has a row. `cost(graph)` is roughly in CPU cycles. Graphs that are small beside
  // the whole batch take a thread each, and the loops inside the others get all threads.
  template <class Cost, class Body>
  void for_each_graph(Cost&& cost, Body&& body) const {
    double total = 0, shared = 0;
    for (const Graph& graph : graphs_) total += cost(graph);
    std::vector<const Graph*> small;
    for (const Graph& graph : graphs_) {
      constexpr double kWorthSplitting = 1e6;
      if (cost(graph) > std::max(kWorthSplitting, total / (4 * thread_budget()))) body(graph);
      else small.push_back(&graph), shared += cost(graph);
    }
    parallel_for(small.size(), int64_t(shared / (small.size() + 1)) + 1, [&](int64_t begin, int64_t end) {
      for (int64_t place = begin; place < end; ++place) body(*small[place]);
    });
  }

  bool has_edge_mask() const { return edge_mask_; }

  PGN_INLINE bool allows(int64_t row, int64_t column) const {
    return !(skip_self && row == column) && (!edge_mask_ || edge_mask_[row * columns_ + column % columns_]);
  }

  double distance(int64_t row, int64_t column) const {
    return x.read(row, [&]<class T>(const T* a) {
      const T* b = y.at<T>(column);
      return p == kL2   ? l2_distance(a, b, x.width)
             : p == kL1 ? l1_distance(a, b, x.width)
                        : cosine_distance(a, x.scale(row), b, y.scale(column), x.width);
    });
  }

  const int p;
  const bool symmetric, skip_self;
  const Points x, own_y, &y;  // y is x if the kernel was given no other

 private:
  static std::vector<int64_t> real_ids(int64_t count, const uint8_t* mask) {
    std::vector<int64_t> ids(count);
    std::iota(ids.begin(), ids.end(), 0);
    if (mask) std::erase_if(ids, [=](int64_t id) { return !mask[id]; });
    return ids;
  }

  void group_by_label(const int64_t* labels) {
    const auto before = [=](int64_t a, int64_t b) { return labels[a] < labels[b]; };
    if (!std::is_sorted(row_ids_.begin(), row_ids_.end(), before))
      std::stable_sort(row_ids_.begin(), row_ids_.end(), before);
    for (auto first = row_ids_.begin(); first != row_ids_.end();) {
      const Ids members(first, std::upper_bound(first + 1, row_ids_.end(), *first, before));
      graphs_.push_back({members, members});
      first += members.size();
    }
  }

  void group_by_position(int64_t rows) {
    const auto members = [](Ids ids, int64_t graph, int64_t size) {
      return Ids(std::lower_bound(ids.begin(), ids.end(), graph * size),
                 std::lower_bound(ids.begin(), ids.end(), (graph + 1) * size));
    };
    for (size_t first = 0; first < row_ids_.size(); first += graphs_.back().rows.size()) {
      const int64_t graph = row_ids_[first] / rows;
      graphs_.push_back({members(row_ids_, graph, rows), members(symmetric ? row_ids_ : column_ids_, graph, columns_)});
    }
  }

  const int64_t columns_;
  const uint8_t* const edge_mask_;
  std::vector<int64_t> row_ids_, column_ids_;
  std::vector<Graph> graphs_;
};

}  // namespace PGN_ISA
}  // namespace pgn

// A pair with distance d and gradient g adds, to the gradient of its point a, with b the other point,
//   L1: g sign(a - b),   L2: g (a - b) / d,   cosine: g (â - b̂ - d â) / |a|, where â = a / |a|.
// An edge's g is its weight's gradient over min - max.
// The pairs at a graph's smallest distance share that distance's gradient equally, and so do those at its largest.
#include "graph/knn.h"
#include "graph/knn_points.h"

namespace pgn {
namespace {

template <class T>
class PointGradients {
 public:
  PointGradients(const NeighbourProblem& problem, T* grad_x, T* grad_y)
      : problem_(problem), grad_x_(grad_x), grad_y_(problem.symmetric ? grad_x : grad_y) {}

  void add_to_row(int64_t row, int64_t column, double distance, double grad) const {
    add(problem_.x, row, problem_.y, column, distance, grad, grad_x_);
  }
  void add_to_column(int64_t row, int64_t column, double distance, double grad) const {
    add(problem_.y, column, problem_.x, row, distance, grad, grad_y_);
  }

  // Shares `grad` among the pairs of these rows whose distance, times `sign`, is the largest.
  void share_among_ties(const std::vector<int64_t>& rows, Ids columns, double sign, double grad) const {
    const auto for_each_pair = [&](int64_t row, auto&& body) {
      for (const int64_t column : columns)
        if (problem_.allows(row, column)) body(column, problem_.distance(row, column));
    };
    std::vector<double> extremes(rows.size(), -kInfinity<double>), counts(rows.size());
    parallel_for(rows.size(), columns.size() * (problem_.x.width / 4 + 20), [&](int64_t begin, int64_t end) {
      for (int64_t place = begin; place < end; ++place)
        for_each_pair(rows[place], [&](int64_t, double distance) {
          if (sign * distance > extremes[place]) extremes[place] = sign * distance, counts[place] = 0;
          counts[place] += sign * distance == extremes[place];
        });
    });
    double extreme = -kInfinity<double>, ties = 0;
    for (const double each : extremes) extreme = std::max(extreme, each);
    for (size_t place = 0; place < rows.size(); ++place) ties += extremes[place] == extreme ? counts[place] : 0;
    for (size_t place = 0; place < rows.size(); ++place) {
      if (extremes[place] != extreme) continue;
      for_each_pair(rows[place], [&](int64_t column, double distance) {
        if (sign * distance != extreme) return;
        add_to_row(rows[place], column, distance, grad / ties);
        add_to_column(rows[place], column, distance, grad / ties);
      });
    }
  }

 private:
  void add(const Points& owns, int64_t own, const Points& others, int64_t other, double distance, double grad,
           T* gradients) const {
    if (!gradients || grad == 0 || distance == 0) return;
    const T *a = owns.at<T>(own), *b = others.at<T>(other);
    T* const sums = gradients + own * owns.width;
    const auto accumulate = [&](double weight, auto direction) PGN_INLINE_LAMBDA {
      for_each_vector<T>(owns.width, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
        const Vec<T> term = T(weight) * direction(load(a + at, count), load(b + at, count));
        store(sums + at, load(sums + at, count) + term, count);
      });
    };
    if (problem_.p == kL1) {
      accumulate(distance == distance ? grad : distance, [](Vec<T> left, Vec<T> right) PGN_INLINE_LAMBDA {
        return left > right ? splat(T{1}) : left < right ? splat(T{-1}) : Vec<T>{};
      });
    } else if (problem_.p == kL2) {
      // Apart from the gradient, as at extreme scales their quotient is out of range.
      const T inverse = T(1 / distance);
      accumulate(grad, [=](Vec<T> left, Vec<T> right) PGN_INLINE_LAMBDA { return (left - right) * inverse; });
    } else {
      const T a_scale = T(owns.scale(own)), b_scale = T(others.scale(other)), radial = T(distance) * a_scale;
      accumulate(grad * a_scale, [=](Vec<T> left, Vec<T> right) PGN_INLINE_LAMBDA {
        return scaled_difference(left, a_scale, right, b_scale) - radial * left;
      });
    }
  }

  const NeighbourProblem& problem_;
  T *const grad_x_, *const grad_y_;
};

}  // namespace

template <>
void minmax_nearest_backward<kIsa>(Array grad, Array x, Array y, int p, Array batch, Array mask, Array y_mask,
                                   Array edge_mask, bool skip_self, Array dist, Array index, Array may_hold_max, bool,
                                   bool, Array grad_x, Array grad_y) {
  const int64_t graphs = x.shape[0], rows = x.shape[1], width = x.shape[2], k = index.shape[2];
  require(NeighbourProblem::fits(x, y, p, batch, mask, y_mask, edge_mask) && index.is({graphs, rows, k}) &&
          grad.is({graphs, rows, k}) && dist.is({graphs, rows, k + 2}) && may_hold_max.is({graphs, rows}));
  if (!grad_x && !grad_y) return;
  const NeighbourProblem problem(x, y, p, batch, mask, y_mask, edge_mask, skip_self);
  const int64_t* const neighbours = index.as<int64_t>();
  require(std::all_of(neighbours, neighbours + graphs * rows * k, [&](int64_t id) { return id < problem.y.count; }));

  with_float_type(x, [&]<class T>(T) {
    if (grad_x) std::fill_n(grad_x.as<T>(), problem.x.count * width, T{0});
    if (grad_y) std::fill_n(grad_y.as<T>(), problem.y.count * width, T{0});
    const PointGradients<T> gradients(problem, grad_x.as<T>(), grad_y.as<T>());
    const T *const g = grad.as<T>(), *const d = dist.as<T>();
    const int64_t row_cost = k * (width / 4 + 10);
    const auto differentiate = [&](const Graph& graph) {
      const T low = d[graph.rows[0] * (k + 2) + k], high = d[graph.rows[0] * (k + 2) + k + 1];
      if (k == 0 || graph.columns.empty() || high <= low) return;
      const double range = double(high) - low;
      // Calls body(row, column, distance, its gradient).
      const auto for_each_edge = [&](Ids of_rows, auto&& body) {
        for (const int64_t row : of_rows)
          for (int64_t place = 0; place < k && neighbours[row * k + place] >= 0; ++place)
            body(row, neighbours[row * k + place], d[row * (k + 2) + place], -g[row * k + place] / range);
      };
      parallel_for(graph.rows.size(), row_cost, [&](int64_t begin, int64_t end) {
        for_each_edge(graph.rows.subspan(begin, end - begin), [&](auto... edge) { gradients.add_to_row(edge...); });
      });
      // Each thread owns a range of columns and picks their edges out, so a column's sum keeps its order.
      const int64_t columns = graph.columns.size(), parts = std::min<int64_t>(thread_budget(), columns);
      parallel_for(parts, graph.rows.size() * row_cost / parts, [&](int64_t begin, int64_t end) {
        const int64_t first = graph.columns[begin * columns / parts], last = graph.columns[end * columns / parts - 1];
        for_each_edge(graph.rows, [&](int64_t row, int64_t column, double distance, double gradient) {
          if (first <= column && column <= last) gradients.add_to_column(row, column, distance, gradient);
        });
      });

      double to_low = 0, to_high = 0;
      for_each_edge(graph.rows, [&](int64_t, int64_t, double distance, double gradient) {
        to_low -= gradient * ((high - distance) / range), to_high -= gradient * ((distance - low) / range);
      });
      std::vector<int64_t> at_low, at_high;
      for (const int64_t row : graph.rows) {
        if (neighbours[row * k] >= 0 && d[row * (k + 2)] == low) at_low.push_back(row);
        if (may_hold_max.as<uint8_t>()[row]) at_high.push_back(row);
      }
      if (to_low != 0 && low != 0) gradients.share_among_ties(at_low, graph.columns, -1, to_low);
      if (to_high != 0) gradients.share_among_ties(at_high, graph.columns, 1, to_high);
    };
    problem.for_each_graph([&](const Graph& graph) { return double(graph.rows.size()) * (2 * row_cost + width); },
                           differentiate);
  });
}

}  // namespace pgn

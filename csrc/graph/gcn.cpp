// out[i] = activation(bias + sum over j of target_scale[i] * weight[i, j] * source_scale[j] * h[j]).
// A sparse graph is walked edge by edge, in either form; a crowded matrix goes to the tiled product.
#include <string>

#include "common/bfloat16.h"
#include "graph/aggregate.h"
#include "graph/neighbours.h"
#include "common/tiles.h"

namespace pgn {
namespace {

enum Activation { kNone, kRelu, kTanh, kSigmoid };

template <class T>
PGN_INLINE Vec<T> activate(Vec<T> x, int activation) {
  if (activation == kRelu) return vmax(Vec<T>{}, x);
  const Vec<T> size = vabs(x);
  if (activation == kSigmoid) {
    const Vec<T> decay = vexp(-size);
    return (x < 0 ? decay : splat(T{1})) / (1 + decay);
  }
  // Near 0, 1 - decay loses its digits, and Lambert's continued fraction needs only a few terms.
  constexpr int kTerms = sizeof(T) == 4 ? 3 : 6;
  Vec<T> tail = splat(T{2 * kTerms + 1});
  for (int term = kTerms - 1; term >= 0; --term) tail = T(2 * term + 1) + x * x / tail;
  const Vec<T> decay = vexp(-2 * size), far = (1 - decay) / (1 + decay);
  return size < T{0.25} ? x / tail : x < 0 ? -far : far;
}

template <class T>
PGN_INLINE Vec<T> activation_gradient(Vec<T> grad, Vec<T> out, int activation) {
  if (activation == kRelu) return out <= 0 ? Vec<T>{} : grad;
  return grad * (activation == kTanh ? 1 - out * out : out * (1 - out));
}

enum Normalisation { kUnnormalised, kSymmetric, kByRows };

// A factor for each node, or 1 for all if null.
template <class T>
struct Factors {
  const T* values;

  T operator[](int64_t node) const { return values ? values[node] : 1; }
  Vec<T> run(int64_t first, int64_t count) const { return values ? load(values + first, count) : splat(T{1}); }
};

// What an edge's weight is multiplied by for each of its ends: both degree^-1/2, or the target's degree^-1.
template <class T>
class Scales {
 public:
  Scales(const T* degree, int64_t nodes, double min_degree, int normalize)
      : degree_(degree), min_degree_(T(min_degree)), by_rows_(normalize == kByRows) {
    if (!degree) return;
    scales_ = Buffer<T>(nodes);
    for_each_vector<T>(nodes, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
      const Vec<T> clamped = vmax(splat(min_degree_), load(degree + at, count));
      store(&scales_[at], clamped == 0 ? Vec<T>{} : 1 / (by_rows_ ? clamped : vsqrt(clamped)), count);
    });
    target = {scales_.data()};
    source = {by_rows_ ? nullptr : scales_.data()};
  }

  // The arguments are sums, over the node's edges in and out, of normalised weight times that weight's gradient.
  T degree_gradient(int64_t node, double incoming, double outgoing) const {
    if (!degree_ || degree_[node] < min_degree_) return 0;
    return -T(by_rows_ ? incoming : (incoming + outgoing) / 2) * target[node] * source[node];
  }

  Factors<T> target{}, source{};

 private:
  const T* degree_;
  T min_degree_;
  bool by_rows_;
  Buffer<T> scales_;
};

// Adds the bias to rows of the result and activates them.
template <class T>
struct Finisher {
  T* out;
  int64_t channels;
  const uint8_t* mask = nullptr;
  const T* bias = nullptr;
  int activation = kNone;

  void operator()(int64_t node, int64_t first, int64_t end) const {
    T* row = out + node * channels + first;
    if (!is_real(mask, node)) return (void)std::fill_n(row, end - first, T{0});
    if (!bias && activation == kNone) return;
    for_each_vector<T>(end - first, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
      const Vec<T> sum = bias ? load(row + at, count) + load(bias + first + at, count) : load(row + at, count);
      store(row + at, activation == kNone ? sum : activate<T>(sum, activation), count);
    });
  }
};

// Each node gets the sum of its neighbours' rows, weighted by weight(node, neighbour, slot) and both their scales.
template <class T, class Graph, class Weight>
void propagate(const Graph& graph, Weight weight, Factors<T> own, Factors<T> other, const T* rows,
               const Finisher<T>& finish) {
  const int64_t channels = finish.channels;
  const RowsRead<T> reads{rows, graph.nodes(), channels};
  // The bias joins the sums while they are in registers.
  const T* const bias = finish.bias;
  const Finisher<T> rest{finish.out, channels, finish.mask, nullptr, finish.activation};
  for_each_node(graph, 8 + channels / 8, reads, [&](int64_t node, const Neighbours& found, Scratch<T>& scratch) {
    T *const weights = scratch.reserve(found.count), *const out = finish.out + node * channels;
    for (int64_t edge = 0; edge < found.count; ++edge)
      weights[edge] = own[node] * weight(node, found.nodes[edge], found.slots[edge]) * other[found.nodes[edge]];
    sum_neighbours<1>(
        found, rows, channels, channels, [=](int64_t edge, int) PGN_INLINE_LAMBDA { return weights[edge]; },
        [=](int64_t at, int64_t count, const Vec<T>* sums)
            PGN_INLINE_LAMBDA { store(out + at, bias ? sums[0] + load(bias + at, count) : sums[0], count); });
    if (rest.mask || rest.activation) rest(node, 0, channels);
  });
}

template <class T>
class DenseGraph {
 public:
  DenseGraph(const Array& adj, const Array& mask, std::optional<double> self_loop, int64_t graph)
      : rows_(adj.shape[1]),
        columns_(adj.shape[2]),
        weights_(adj, graph),
        adj_(weights_.data()),
        mask_(of_graph<uint8_t>(mask, graph)),
        self_loop_(self_loop) {}

  static int64_t cost(const Array& adj, int64_t channels) { return adj.shape[1] * (adj.shape[2] / 2 + channels + 60); }

  void sum_degrees(T* degree) const {
    for_each_row(rows_, [&](int64_t row) {
      Vec<T> sum{};
      for_each_vector<T>(columns_, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA { sum += run(row, at, count); });
      degree[row] = sum_lanes(sum);
    });
  }

  // The normalised matrix, or its transpose, times `rows`.
  void multiply(bool transposed, const Scales<T>& scales, const T* rows, const Finisher<T>& finish) const {
    const int64_t height = unpadded(mask_, rows_), width = unpadded(mask_, columns_);
    const int64_t vectors = ceil_div(finish.channels, kLanes<T>);
    // An edge costs its bookkeeping and a load for each vector; in a tile, a pair costs half a cycle for each.
    if (sample_density(height, width) * double(20 + 3 * vectors) >= double(1 + vectors))
      return multiply_in_tiles(transposed, scales, rows, finish, height, width);
    const BitMatrix edges(adj_, rows_, columns_, mask_, self_loop_.has_value());
    const auto weight = [this, transposed](int64_t node, int64_t other, int64_t) {
      if (self_loop_ && node == other) return T(*self_loop_);
      return adj_[transposed ? other * columns_ + node : node * columns_ + other];
    };
    if (transposed) propagate(edges.by_source(), weight, scales.source, scales.target, rows, finish);
    else propagate(edges, weight, scales.target, scales.source, rows, finish);
  }

  void differentiate(const T* grad, const T* h, const T* grad_h, int64_t channels, const Scales<T>& scales,
                     bool normalize, T* grad_adj) const {
    sum_tiles(TiledSum<T>{{grad, channels},
                          Matrix<T>{h, channels}.transposed(),
                          unpadded(mask_, rows_),
                          channels,
                          unpadded(mask_, columns_),
                          grad_adj,
                          columns_});
    const PairMask<T> real{columns_, mask_, mask_, nullptr};
    const PairMask<T> free{columns_, mask_, mask_, nullptr, self_loop_.has_value()};
    for_each_row(rows_, [&](int64_t row) {
      T* const out = grad_adj + row * columns_;
      Vec<T> through{};
      for_each_vector<T>(columns_, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
        const Vec<T> direct = load(out + at, count) * scales.target[row] * scales.source.run(at, count);
        through += real.allows(row, at, count) ? direct * run(row, at, count) : Vec<T>{};
        store(out + at, direct, count);
      });
      const T outgoing = normalize ? dot(h + row * channels, grad_h + row * channels, channels) : 0;
      const T by_degree = scales.degree_gradient(row, sum_lanes(through), outgoing);
      for_each_vector<T>(columns_, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
        store(out + at, free.allows(row, at, count) ? load(out + at, count) + by_degree : Vec<T>{}, count);
      });
    });
  }

 private:
  template <class Visit>
  void for_each_row(int64_t rows, Visit&& visit) const {
    parallel_for(rows, columns_ / 4 + 10, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) visit(row);
    });
  }

  // Part of a row, with the mask and the self-loop applied.
  PGN_INLINE Vec<T> run(int64_t row, int64_t at, int64_t count) const {
    Vec<T> weights = load(adj_ + row * columns_ + at, count);
    if (self_loop_) weights = lane_numbers<T>() == IntLike<T>(row - at) ? splat(T(*self_loop_)) : weights;
    if (!mask_) return weights;
    return PairMask<T>{columns_, mask_, mask_, nullptr}.allows(row, at, count) ? weights : Vec<T>{};
  }

  double sample_density(int64_t height, int64_t width) const {
    int64_t edges = 0, pairs = 1;
    for (int64_t step = height / 12 + 1, row = step / 2; row < height; row += step, pairs += width)
      for_each_vector<T>(width, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
        edges += __builtin_popcountll(bits(run(row, at, count) != 0));
      });
    return double(edges) / double(pairs);
  }

  void multiply_in_tiles(bool transposed, const Scales<T>& scales, const T* rows, const Finisher<T>& finish,
                         int64_t height, int64_t width) const {
    const int64_t stride = round_up(width, kLanes<T>) | kLanes<T>, channels = finish.channels;
    const Buffer<T> weights(height * stride);
    for_each_row(height, [&](int64_t row) {
      for_each_vector<T>(width, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
        store(&weights[row * stride + at], scales.target[row] * run(row, at, count) * scales.source.run(at, count));
      });
    });
    const Matrix<T> matrix{weights.data(), stride};
    const TiledSum<T> product{transposed ? matrix.transposed() : matrix,
                              {rows, channels},
                              transposed ? width : height,
                              transposed ? height : width,
                              channels,
                              finish.out,
                              channels,
                              mask_};
    sum_tiles(product, MultiplyAdd{}, [&](int64_t first_row, int64_t end_row, int64_t first, int64_t end) {
      for (int64_t row = first_row; row < end_row; ++row) finish(row, first, end);
    });
    std::fill(finish.out + product.rows * channels, finish.out + (transposed ? columns_ : rows_) * channels, T{0});
  }

  int64_t rows_, columns_;
  Widened<T> weights_;
  const T* adj_;
  const uint8_t* mask_;
  std::optional<double> self_loop_;
};

template <class T>
struct ListedWeight {
  const T* weights;
  int64_t edges;
  T self_loop;

  T operator()(int64_t, int64_t, int64_t slot) const { return slot >= edges ? self_loop : weights ? weights[slot] : 1; }
};

int64_t listed_cost(const Array& h, const Array& index) { return index.shape[0] * (h.shape[2] / 16 + 8); }

// The way back through Finisher.
struct Upstream {
  Array grad, out, mask;
  int activation;
  Array grad_bias;

  // Sums the bias's gradient and, if `wanted`, calls body(graph, its gradient from before the activation).
  template <class T, class Body>
  void for_each(bool wanted, int64_t graph_cost, Body&& body) const {
    const int64_t batch = grad || wanted ? grad.shape[0] : 0, rows = grad.shape[1], channels = grad.shape[2];
    const Buffer<T> to_bias(grad_bias ? batch * channels : 0);
    for_each_graph(batch, graph_cost, [&](int64_t b) {
      const Widened<T> after(grad, b);
      const Buffer<T> before = activation == kNone ? Buffer<T>() : deactivate(after.data(), of_graph<T>(out, b));
      const T* g = activation == kNone ? after.data() : before.data();
      if (grad_bias)
        sum_over_rows(rows, channels, &to_bias[b * channels],
                      [&, real = of_graph<uint8_t>(mask, b)](int64_t row, T* sums) {
                        if (is_real(real, row)) add_scaled(sums, T{1}, g + row * channels, channels);
                      });
      if (wanted) body(b, g);
    });
    if (grad_bias)
      sum_over_rows(batch, channels, grad_bias.as<T>(),
                    [&](int64_t b, T* sums) { add_scaled(sums, T{1}, &to_bias[b * channels], channels); });
  }

  template <class T>
  Buffer<T> deactivate(const T* g, const T* result) const {
    const int64_t rows = grad.shape[1], channels = grad.shape[2];
    Buffer<T> before(rows * channels);
    parallel_for(rows, channels / 4, [&](int64_t begin, int64_t end) {
      for_each_vector<T>((end - begin) * channels, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
        at += begin * channels;
        store(&before[at], activation_gradient<T>(load(g + at, count), load(result + at, count), activation), count);
      });
    });
    return before;
  }
};

// Whether `result`, which is the output or its gradient, and the arrays that go with it fit h.
bool nodes_fit(const Array& h, int64_t targets, const Array& result, const Array& mask, const Array& degree) {
  const int64_t batch = h.shape[0];
  return h.rank == 3 && result.is({batch, targets, h.shape[2]}) && mask.is_null_or({batch, targets}) &&
         degree.is_null_or({batch, targets}) && (targets == h.shape[1] || (!mask && !degree));
}

bool weights_fit(const Array& edge_weight, const Array& index, int64_t nodes) {
  const int64_t edges = SortedEdges::count(index, nodes);
  return edges >= 0 && edge_weight.is_null_or({edges});
}

}  // namespace

template <>
void gcn_dense<kIsa>(Array h, Array adj, Array bias, Array mask, std::optional<double> self_loop, int normalize,
                     double min_degree, int activation, Array out, Array degree) {
  const int64_t targets = self_loop ? h.shape[1] : adj.shape[1];
  require(nodes_fit(h, targets, out, mask, degree) && is_adjacency(adj, h.shape[0], targets, h.shape[1]) &&
          bias.is_null_or({h.shape[2]}));
  if (!out && !degree) return;
  with_float_type(h, [&]<class T>(T) {
    for_each_graph(h.shape[0], DenseGraph<T>::cost(adj, h.shape[2]), [&](int64_t b) {
      const DenseGraph<T> graph(adj, mask, self_loop, b);
      T* degrees = of_graph<T>(degree, b);
      if (degrees) graph.sum_degrees(degrees);
      write_narrowed<T>(out, b, [&](T* result) {
        graph.multiply(false, Scales<T>(degrees, h.shape[1], min_degree, normalize), Widened<T>(h, b).data(),
                       {result, h.shape[2], of_graph<uint8_t>(mask, b), bias.as<T>(), activation});
      });
    });
  });
}

template <>
void gcn_dense_backward<kIsa>(Array grad, Array h, Array adj, Array mask, Array out, Array degree,
                              std::optional<double> self_loop, int normalize, double min_degree, int activation, bool,
                              bool, Array grad_h, Array grad_adj, Array grad_bias) {
  const int64_t targets = self_loop || normalize ? h.shape[1] : adj.shape[1];
  require(nodes_fit(h, targets, grad, mask, degree) && is_adjacency(adj, h.shape[0], targets, h.shape[1]) &&
          (!activation || nodes_fit(h, targets, out, mask, degree)));
  with_float_type(h, [&]<class T>(T) {
    const int64_t channels = h.shape[2];
    const Upstream upstream{grad, out, mask, activation, grad_bias};
    upstream.for_each<T>(grad_h || grad_adj, DenseGraph<T>::cost(adj, channels), [&](int64_t b, const T* g) {
      const DenseGraph<T> graph(adj, mask, self_loop, b);
      const Scales<T> scales(of_graph<T>(degree, b), h.shape[1], min_degree, normalize);
      write_narrowed<T>(grad_h, b, [&](T* to_h) {
        graph.multiply(true, scales, g, {to_h, channels, of_graph<uint8_t>(mask, b)});
        if (T* to_adj = of_graph<T>(grad_adj, b))
          graph.differentiate(g, Widened<T>(h, b).data(), to_h, channels, scales, normalize, to_adj);
      });
    });
  });
}

template <>
void gcn_edges<kIsa>(Array h, Array edge_weight, Array bias, Array mask, Array, Array by_target, Array,
                     std::optional<double> self_loop, bool keep_loops, int normalize, double min_degree, int activation,
                     Array out, Array degree) {
  require(nodes_fit(h, h.shape[1], out, mask, degree) && weights_fit(edge_weight, by_target, h.shape[1]) &&
          bias.is_null_or({h.shape[2]}));
  if (!out && !degree) return;
  with_float_type(h, [&]<class T>(T) {
    const int64_t nodes = h.shape[1];
    for_each_graph(h.shape[0], listed_cost(h, by_target), [&](int64_t b) {
      const uint8_t* real = of_graph<uint8_t>(mask, b);
      const SortedEdges graph(by_target, nodes, nodes, real, self_loop ? nodes : 0, keep_loops);
      const ListedWeight<T> weight{edge_weight.as<T>(), graph.edges(), T(self_loop.value_or(0))};
      T* degrees = of_graph<T>(degree, b);
      if (degrees)
        for_each_node(graph, 5, RowsRead<T>{}, [&](int64_t node, const Neighbours& found, Scratch<T>&) {
          double sum = 0;
          for (int64_t edge = 0; edge < found.count; ++edge) sum += weight(node, found.nodes[edge], found.slots[edge]);
          degrees[node] = T(sum);
          if (sum < 0 && min_degree == 0)
            throw std::invalid_argument("edge_weight gives node " + std::to_string(node) + " a negative degree (" +
                                        std::to_string(sum) + "), which cannot normalise");
        });
      const Scales<T> scales(degrees, nodes, min_degree, normalize);
      propagate(graph, weight, scales.target, scales.source, of_graph<T>(h, b),
                {of_graph<T>(out, b), h.shape[2], real, bias.as<T>(), activation});
    });
  });
}

template <>
void gcn_edges_backward<kIsa>(Array grad, Array h, Array edge_weight, Array mask, Array by_target, Array by_source,
                              Array out, Array degree, std::optional<double> self_loop, bool keep_loops, int normalize,
                              double min_degree, int activation, bool, bool, Array grad_h, Array grad_weight,
                              Array grad_bias) {
  require(nodes_fit(h, h.shape[1], grad, mask, degree) &&
          (!activation || nodes_fit(h, h.shape[1], out, mask, degree)) &&
          weights_fit(edge_weight, by_target, h.shape[1]) && weights_fit(edge_weight, by_source, h.shape[1]));
  with_float_type(h, [&]<class T>(T) {
    const int64_t nodes = h.shape[1], channels = h.shape[2], loops = self_loop ? nodes : 0;
    const Upstream upstream{grad, out, mask, activation, grad_bias};
    upstream.for_each<T>(grad_h || grad_weight, listed_cost(h, by_target), [&](int64_t b, const T* g) {
      const uint8_t* real = of_graph<uint8_t>(mask, b);
      const SortedEdges outgoing(by_source, nodes, nodes, real, loops, keep_loops);
      const ListedWeight<T> weight{edge_weight.as<T>(), outgoing.edges(), T(self_loop.value_or(0))};
      const Scales<T> scales(of_graph<T>(degree, b), nodes, min_degree, normalize);
      const T* rows = of_graph<T>(h, b);
      T *to_h = of_graph<T>(grad_h, b), *to_weight = of_graph<T>(grad_weight, b);
      propagate(outgoing, weight, scales.source, scales.target, g, {to_h, channels});
      if (!to_weight) return;

      std::fill_n(to_weight, weight.edges, T{0});
      const SortedEdges incoming(by_target, nodes, nodes, real, loops, keep_loops);
      const RowsRead<T> reads{rows, nodes, channels};
      for_each_node(incoming, 12 + channels / 8, reads, [&](int64_t node, const Neighbours& found, Scratch<T>& room) {
        T* direct = room.reserve(found.count);
        double through = 0;
        for (int64_t edge = 0; edge < found.count; ++edge) {
          const int64_t source = found.nodes[edge];
          direct[edge] = scales.target[node] * scales.source[source] *
                         dot(g + node * channels, rows + source * channels, channels);
          through += direct[edge] * weight(node, source, found.slots[edge]);
        }
        const T by_degree =
            scales.degree_gradient(node, through, dot(rows + node * channels, to_h + node * channels, channels));
        for (int64_t edge = 0; edge < found.count; ++edge)
          if (found.slots[edge] < weight.edges) to_weight[found.slots[edge]] = direct[edge] + by_degree;
      });
    });
  });
}

}  // namespace pgn

// GAT aggregation, a node at a time. Scores are worked out with a head in each lane, and only for that node's edges.
#include "graph.h"
#include "neighbours.h"

namespace pgn {
namespace {

// The hash of pygraphnlp/reference/gat.py, for a vector of heads.
template <class T>
class Dropout {
 public:
  Dropout(const Array& seed, double rate)
      : on_(bool(seed)), seed_(on_ ? uint32_t(*seed.as<int64_t>()) : 0), threshold_(IntLike<T>(rate * (1 << 24))),
        gain_(rate < 1 ? T(1 / (1 - rate)) : 0) {}

  PGN_INLINE Vec<T> apply(Vec<T> weights, int64_t row, int64_t first_head, int64_t slot) const {
    if (!on_) return weights;
    const Words heads = __builtin_convertvector(lane_numbers<T>(), Words) + uint32_t(first_head);
    const Words draw = mix(mix(mix(seed_ + uint32_t(row)) + heads) + uint32_t(slot) * 0x9E3779B9u);
    return weights * (__builtin_convertvector(draw >> 8, IntVec<T>) >= threshold_ ? splat(gain_) : Vec<T>{});
  }

 private:
  using Words = typename VectorOf<uint32_t, 4 * kLanes<T>>::type;

  template <class Bits>
  static PGN_INLINE Bits mix(Bits bits) {
    bits = (bits ^ (bits >> 16)) * 0x7FEB352Du;
    bits = (bits ^ (bits >> 15)) * 0x846CA68Bu;
    return bits ^ (bits >> 16);
  }

  bool on_;
  uint32_t seed_;
  IntLike<T> threshold_;
  T gain_;
};

// What the dense and the edge-list kernels both take. A dense graph has no edge scores.
struct Inputs {
  Array h, att_src, att_dst, mask, seed, edge_scores, softmax;
  double negative_slope, dropout;

  int64_t batch() const { return h.shape[0]; }
  int64_t sources() const { return h.shape[1]; }
  int64_t targets() const { return (softmax.shape[1] - sources()) / 3; }
  int64_t edge_cost() const { return 20 + h.shape[2] * (h.shape[3] / 8 + 2); }
};

// One graph. Per-node arrays are [nodes, heads].
template <class T>
class Attention {
 public:
  Attention(const Inputs& in, int64_t graph)
      : sources_(in.sources()), targets_(in.targets()), heads_(in.h.shape[2]), channels_(in.h.shape[3]),
        width_(heads_ * channels_), edge_cost_(in.edge_cost()), first_row_(graph * targets_),
        h_(of_graph<T>(in.h, graph)), att_src_(in.att_src.as<T>()), att_dst_(in.att_dst.as<T>()),
        edge_scores_(in.edge_scores.as<T>()), mask_(of_graph<uint8_t>(in.mask, graph)),
        source_scores_(of_graph<T>(in.softmax, graph)), target_scores_(source_scores_ + sources_ * heads_),
        highest_(target_scores_ + targets_ * heads_), inverse_sum_(highest_ + targets_ * heads_),
        slope_(T(in.negative_slope)), dropout_(in.seed, in.dropout) {}

  void score_nodes(const T* given_target_scores) const {
    if (given_target_scores) std::copy_n(given_target_scores, targets_ * heads_, target_scores_);
    else std::fill_n(target_scores_, targets_ * heads_, T{0});
    parallel_for(sources_, width_ / 4 + 10 * heads_, [&](int64_t begin, int64_t end) {
      for (int64_t node = begin; node < end; ++node) {
        for (int64_t head = 0, at = node * heads_; head < heads_; ++head, ++at) {
          const int64_t length = is_real(mask_, node) ? channels_ : 0;
          source_scores_[at] = dot(h_ + at * channels_, att_src_ + head * channels_, length);
          if (att_dst_) target_scores_[at] += dot(h_ + at * channels_, att_dst_ + head * channels_, length);
        }
      }
    });
  }

  template <class Graph>
  void aggregate(const Graph& incoming, const T* bias, T* out) const {
    for_each_node<T>(incoming, edge_cost_, [&](int64_t node, const Neighbours& found, Scratch<T>& scratch) {
      T* const weights = scratch.reserve(found.count * kGroup);
      for (int64_t first = 0; first < heads_; first += kGroup) {
        const Vec<T> inverse_sum = softmax(node, found, first, weights);
        for (int64_t lane = 0; lane < std::min(kGroup, heads_ - first); ++lane) {
          const int64_t offset = (first + lane) * channels_;
          const T* const added = bias && is_real(mask_, node) ? bias + offset : nullptr;
          T *const to = out + node * width_ + offset, scale = inverse_sum[lane];
          sum_neighbours<1>(
              found, h_ + offset, width_, channels_,
              [=](int64_t edge, int) PGN_INLINE_LAMBDA { return weights[edge * kGroup + lane]; },
              [=](int64_t at, int64_t count, const Vec<T>* sums) PGN_INLINE_LAMBDA {
                store(to + at, added ? sums[0] * scale + load(added + at, count) : sums[0] * scale, count);
              });
        }
      }
    });
  }

  // The gradient of an edge's score is slope · weight · (dropout · grad[target]·h[source] − mean[target]), the mean
  // being the weighted one of those products. Summed over a node's edges, the dot product moves out of the sum.
  template <class Graph>
  void differentiate(const Graph& incoming, const Graph& outgoing, const T* grad, T* grad_h, T* grad_source_scores,
                     T* grad_target_scores, T* grad_edge_scores) const {
    const Buffer<T> means(targets_ * heads_);
    for_each_node<T>(incoming, 2 * edge_cost_, [&](int64_t node, const Neighbours& found, Scratch<T>& scratch) {
      T* const weights = scratch.reserve(2 * found.count * kGroup);
      for (int64_t first = 0; first < heads_; first += kGroup) {
        Vec<T> total_sloped{};
        for (int64_t edge = 0; edge < found.count; ++edge)
          total_sloped += recall(node, found.nodes[edge], found.slots[edge], first, weights + 2 * edge * kGroup);
        for (int64_t lane = 0; lane < std::min(kGroup, heads_ - first); ++lane) {
          const int64_t at = node * heads_ + first + lane;
          const T* const g = grad + at * channels_;
          Vec<T> plain{}, sloped{};
          if (found.count > 0)
            sum_both_ways(found, h_, first, lane, weights,
                          [&](int64_t c, int64_t count, const Vec<T>* sums) PGN_INLINE_LAMBDA {
                            plain += sums[0] * load(g + c, count), sloped += sums[1] * load(g + c, count);
                          });
          means[at] = sum_lanes(plain);
          grad_target_scores[at] = sum_lanes(sloped) - means[at] * total_sloped[lane];
        }
        if (grad_edge_scores) differentiate_edges(node, found, first, grad, means.data(), grad_edge_scores);
      }
    });

    for_each_node<T>(outgoing, 2 * edge_cost_, [&](int64_t node, const Neighbours& found, Scratch<T>& scratch) {
      T* const weights = scratch.reserve(2 * found.count * kGroup);
      for (int64_t first = 0; first < heads_; first += kGroup) {
        Vec<T> total_mean{};
        for (int64_t edge = 0; edge < found.count; ++edge)
          total_mean += recall(found.nodes[edge], node, found.slots[edge], first, weights + 2 * edge * kGroup) *
                        group(means.data(), found.nodes[edge], first);
        for (int64_t lane = 0; lane < std::min(kGroup, heads_ - first); ++lane) {
          const int64_t head = first + lane, at = node * heads_ + head;
          const T* const own = h_ + at * channels_;
          T* const to = grad_h + at * channels_;
          Vec<T> sloped{};
          sum_both_ways(found, grad, first, lane, weights,
                        [&](int64_t c, int64_t count, const Vec<T>* sums) PGN_INLINE_LAMBDA {
                          store(to + c, sums[0], count);
                          sloped += sums[1] * load(own + c, count);
                        });
          grad_source_scores[at] = found.count > 0 ? sum_lanes(sloped) - total_mean[lane] : 0;
          add_scaled(to, grad_source_scores[at], att_src_ + head * channels_, channels_);
          if (att_dst_) add_scaled(to, grad_target_scores[at], att_dst_ + head * channels_, channels_);
        }
      }
    });
  }

 private:
  static constexpr int64_t kGroup = kLanes<T>;

  PGN_INLINE Vec<T> group(const T* per_head, int64_t row, int64_t first) const {
    return load(per_head + row * heads_ + first, heads_ - first);
  }

  PGN_INLINE Vec<T> raw_score(int64_t target, int64_t source, int64_t slot, int64_t first) const {
    const Vec<T> score = group(source_scores_, source, first) + group(target_scores_, target, first);
    return edge_scores_ ? score + group(edge_scores_, slot, first) : score;
  }

  PGN_INLINE Vec<T> leak(Vec<T> score) const { return score > 0 ? score : score * slope_; }

  // Leaves each edge's weight, after dropout but not yet divided by the sum, in `weights`. Returns 1 / sum.
  PGN_INLINE Vec<T> softmax(int64_t node, const Neighbours& found, int64_t first, T* weights) const {
    Vec<T> highest = splat(-kInfinity<T>), sum{};
    for (int64_t edge = 0; edge < found.count; ++edge) {
      const Vec<T> score = leak(raw_score(node, found.nodes[edge], found.slots[edge], first));
      store(weights + edge * kGroup, score);
      highest = vmax(score, highest);
    }
    for (int64_t edge = 0; edge < found.count; ++edge) {
      const Vec<T> weight = vexp(load(weights + edge * kGroup) - highest);
      sum += weight;
      store(weights + edge * kGroup, dropout_.apply(weight, first_row_ + node, first, found.slots[edge]));
    }
    const Vec<T> inverse_sum = found.count > 0 ? 1 / sum : Vec<T>{};
    store(highest_ + node * heads_ + first, highest, heads_ - first);
    store(inverse_sum_ + node * heads_ + first, inverse_sum, heads_ - first);
    return inverse_sum;
  }

  // Writes an edge's weight after dropout, and then that times the leaky ReLU's slope. Returns the weight before
  // dropout times the slope.
  PGN_INLINE Vec<T> recall(int64_t target, int64_t source, int64_t slot, int64_t first, T* weights) const {
    const Vec<T> score = raw_score(target, source, slot, first);
    const Vec<T> weight = vexp(leak(score) - group(highest_, target, first)) * group(inverse_sum_, target, first);
    // An edge that has all the weight has no gradient. Saying so gives 0 where cancelling would leave noise.
    const Vec<T> slope = weight == 1 ? Vec<T>{} : score > 0 ? splat(T{1}) : splat(slope_);
    const Vec<T> dropped = dropout_.apply(weight, first_row_ + target, first, slot);
    store(weights, dropped);
    store(weights + kGroup, dropped * slope);
    return weight * slope;
  }

  template <class Take>
  PGN_INLINE void sum_both_ways(const Neighbours& found, const T* rows, int64_t first, int64_t lane, const T* weights,
                                Take&& take) const {
    sum_neighbours<2>(
        found, rows + (first + lane) * channels_, width_, channels_,
        [=](int64_t edge, int set) PGN_INLINE_LAMBDA { return weights[(2 * edge + set) * kGroup + lane]; }, take);
  }

  void differentiate_edges(int64_t node, const Neighbours& found, int64_t first, const T* grad, const T* means,
                           T* grad_edge_scores) const {
    for (int64_t edge = 0; edge < found.count; ++edge) {
      T weights[2 * kGroup];
      const Vec<T> sloped = recall(node, found.nodes[edge], found.slots[edge], first, weights);
      for (int64_t lane = 0, head = first; lane < kGroup && head < heads_; ++lane, ++head) {
        const int64_t at = node * heads_ + head;
        const T product = dot(grad + at * channels_, h_ + (found.nodes[edge] * heads_ + head) * channels_, channels_);
        grad_edge_scores[found.slots[edge] * heads_ + head] = weights[kGroup + lane] * product - sloped[lane] * means[at];
      }
    }
  }

  int64_t sources_, targets_, heads_, channels_, width_, edge_cost_, first_row_;
  const T *h_, *att_src_, *att_dst_, *edge_scores_;
  const uint8_t* mask_;
  T *source_scores_, *target_scores_, *highest_, *inverse_sum_;
  T slope_;
  Dropout<T> dropout_;
};

// `incoming(b)` makes graph b's listing by target.
template <class MakeGraph>
void forward(const Inputs& in, int64_t edges, const Array& bias, const Array& target_scores, const Array& out,
             MakeGraph&& incoming) {
  if (!in.softmax) return;
  with_float_type(in.h, [&]<class T>(T) {
    for_each_graph(in.batch(), (edges + in.targets()) * in.edge_cost(), [&](int64_t b) {
      const Attention<T> attention(in, b);
      attention.score_nodes(of_graph<T>(target_scores, b));
      attention.aggregate(incoming(b), bias.as<T>(), of_graph<T>(out, b));
    });
  });
}

// `listings(b)` makes graph b's listings by target and by source.
template <class MakeGraphs>
void backward(const Inputs& in, int64_t edges, const Array& grad, const Array& grad_h, const Array& grad_parameters,
              const Array& grad_edge_scores, const Array& grad_target_scores, MakeGraphs&& listings) {
  with_float_type(in.h, [&]<class T>(T) {
    const int64_t batch = in.batch(), sources = in.sources(), targets = in.targets();
    const int64_t heads = in.h.shape[2], channels = in.h.shape[3], width = heads * channels;
    const Buffer<T> to_sources(batch * sources * heads), scratch(grad_target_scores ? 0 : batch * targets * heads);
    T* const to_targets = grad_target_scores ? grad_target_scores.as<T>() : scratch.data();
    for_each_graph(heads ? batch : 0, 4 * (edges + targets) * in.edge_cost(), [&](int64_t b) {
      T* to_edges = of_graph<T>(grad_edge_scores, b);
      if (to_edges) std::fill_n(to_edges, grad_edge_scores.shape[1] * heads, T{0});
      const auto [incoming, outgoing] = listings(b);
      Attention<T>(in, b).differentiate(incoming, outgoing, of_graph<T>(grad, b), of_graph<T>(grad_h, b),
                                        &to_sources[b * sources * heads], to_targets + b * targets * heads, to_edges);
    });

    const T *h = in.h.as<T>(), *g = grad.as<T>();
    const uint8_t* mask = in.mask.as<uint8_t>();
    sum_over_rows(batch * std::max(sources, targets), 3 * width, grad_parameters.as<T>(), [&](int64_t row, T* sums) {
      if (!is_real(mask, row)) return;
      for (int64_t head = 0, at = row * heads; head < heads && row < batch * sources; ++head, ++at) {
        add_scaled(sums + head * channels, to_sources[at], h + at * channels, channels);
        if (in.att_dst) add_scaled(sums + width + head * channels, to_targets[at], h + at * channels, channels);
      }
      if (row < batch * targets) add_scaled(sums + 2 * width, T{1}, g + row * width, width);
    });
  });
}

BitMatrix edges_of(const Array& adj, const Array& mask, bool self_loops, int64_t b) {
  const auto scan = [&]<class Entry>(Entry) {
    return BitMatrix(of_graph<Entry>(adj, b), adj.shape[1], adj.shape[2], of_graph<uint8_t>(mask, b), self_loops);
  };
  return adj.dtype == DType::boolean ? scan(uint8_t{}) : adj.dtype == DType::float32 ? scan(float{}) : scan(double{});
}

// Not known before the matrix is read; it only decides how the threads share the work.
int64_t guess_edges(const Array& adj) { return adj.shape[1] * (adj.shape[2] / 16 + 2); }

SortedEdges edges_of(const Inputs& in, const Array& index, int64_t nodes, bool self_loops, int64_t b) {
  return {index, nodes, of_graph<uint8_t>(in.mask, b), self_loops ? std::min(in.sources(), in.targets()) : 0};
}

}  // namespace

template <>
void gat_dense<kIsa>(Array h, Array att_src, Array att_dst, Array bias, Array mask, Array seed, Array adj,
                     bool self_loops, double negative_slope, double dropout, Array out, Array softmax) {
  const Inputs in{h, att_src, att_dst, mask, seed, {}, softmax, negative_slope, dropout};
  forward(in, guess_edges(adj), bias, {}, out, [&](int64_t b) { return edges_of(adj, mask, self_loops, b); });
}

template <>
void gat_dense_backward<kIsa>(Array grad, Array softmax, Array h, Array att_src, Array att_dst, Array mask, Array seed,
                              Array adj, bool self_loops, double negative_slope, double dropout, Array grad_h,
                              Array grad_parameters) {
  const Inputs in{h, att_src, att_dst, mask, seed, {}, softmax, negative_slope, dropout};
  backward(in, guess_edges(adj), grad, grad_h, grad_parameters, {}, {}, [&](int64_t b) {
    BitMatrix incoming = edges_of(adj, mask, self_loops, b), outgoing = incoming.by_source();
    return std::pair(std::move(incoming), std::move(outgoing));
  });
}

template <>
void gat_edges<kIsa>(Array h, Array att_src, Array att_dst, Array bias, Array mask, Array seed, Array edge_scores,
                     Array target_scores, Array edge_index, Array by_target, bool self_loops, double negative_slope,
                     double dropout, Array out, Array softmax) {
  const Inputs in{h, att_src, att_dst, mask, seed, edge_scores, softmax, negative_slope, dropout};
  forward(in, edge_index.shape[1], bias, target_scores, out,
          [&](int64_t b) { return edges_of(in, by_target, in.targets(), self_loops, b); });
}

template <>
void gat_edges_backward<kIsa>(Array grad, Array softmax, Array h, Array att_src, Array att_dst, Array mask, Array seed,
                              Array edge_scores, Array, Array by_source, Array by_target, bool self_loops,
                              double negative_slope, double dropout, Array grad_h, Array grad_parameters,
                              Array grad_edge_scores, Array grad_target_scores) {
  const Inputs in{h, att_src, att_dst, mask, seed, edge_scores, softmax, negative_slope, dropout};
  backward(in, by_target.shape[0] / 2, grad, grad_h, grad_parameters, grad_edge_scores, grad_target_scores,
           [&](int64_t b) {
             return std::pair(edges_of(in, by_target, in.targets(), self_loops, b),
                              edges_of(in, by_source, in.sources(), self_loops, b));
           });
}

}  // namespace pgn

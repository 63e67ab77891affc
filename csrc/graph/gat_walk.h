// GAT on a sparse graph, a node at a time, with a head in each lane. Only that node's edges are ever scored.
#pragma once

#include "graph/gat.h"

namespace pgn {
inline namespace PGN_ISA {

template <class T>
class EdgeWalk {
 public:
  explicit EdgeWalk(const Attention<T>& gat) : gat_(gat) {}

  template <class Graph>
  void aggregate(const Graph& incoming, const T* bias, T* out) const {
    const RowsRead<T> reads{gat_.h, gat_.sources, gat_.width};
    for_each_node(incoming, gat_.edge_cost, reads, [&](int64_t node, const Neighbours& found, Scratch<T>& scratch) {
      T* const weights = scratch.reserve(found.count * kGroup);
      for (int64_t first = 0; first < gat_.heads; first += kGroup) {
        const Vec<T> inverse_sum = softmax(node, found, first, weights);
        for (int64_t lane = 0; lane < std::min(kGroup, gat_.heads - first); ++lane) {
          const int64_t offset = (first + lane) * gat_.channels;
          const T* const added = bias && is_real(gat_.mask, node) ? bias + offset : nullptr;
          T *const to = out + node * gat_.width + offset, scale = inverse_sum[lane];
          sum_neighbours<1>(
              found, gat_.h + offset, gat_.width, gat_.channels,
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
  void differentiate(const Graph& incoming, const Graph& outgoing, const AttentionGradients<T>& grads) const {
    const T* const grad = grads.out;
    const Buffer<T> means(gat_.targets * gat_.heads);
    const int64_t cost = 2 * gat_.edge_cost;
    const RowsRead<T> features{gat_.h, gat_.sources, gat_.width}, gradients{grad, gat_.targets, gat_.width};
    for_each_node(incoming, cost, features, [&](int64_t node, const Neighbours& found, Scratch<T>& scratch) {
      T* const weights = scratch.reserve(2 * found.count * kGroup);
      for (int64_t first = 0; first < gat_.heads; first += kGroup) {
        const Vec<T> total_sloped = sum_edges(found, [&](int64_t edge) PGN_INLINE_LAMBDA {
          return recompute_weight(node, found.nodes[edge], found.slots[edge], first, weights + 2 * edge * kGroup);
        });
        for (int64_t lane = 0; lane < std::min(kGroup, gat_.heads - first); ++lane) {
          const int64_t at = node * gat_.heads + first + lane;
          const T* const g = grad + at * gat_.channels;
          Vec<T> plain{}, sloped{};
          if (found.count > 0)
            sum_both_ways(found, gat_.h, first, lane, weights,
                          [&](int64_t c, int64_t count, const Vec<T>* sums) PGN_INLINE_LAMBDA {
                            plain += sums[0] * load(g + c, count), sloped += sums[1] * load(g + c, count);
                          });
          means[at] = sum_lanes(plain);
          grads.target_scores[at] = sum_lanes(sloped) - means[at] * total_sloped[lane];
        }
        if (grads.edge_scores) differentiate_edges(node, found, first, grad, means.data(), grads.edge_scores);
      }
    });

    for_each_node(outgoing, cost, gradients, [&](int64_t node, const Neighbours& found, Scratch<T>& scratch) {
      T* const weights = scratch.reserve(2 * found.count * kGroup);
      for (int64_t first = 0; first < gat_.heads; first += kGroup) {
        const Vec<T> total_mean = sum_edges(found, [&](int64_t edge) PGN_INLINE_LAMBDA {
          return recompute_weight(found.nodes[edge], node, found.slots[edge], first, weights + 2 * edge * kGroup) *
                 group(means.data(), found.nodes[edge], first);
        });
        for (int64_t lane = 0; lane < std::min(kGroup, gat_.heads - first); ++lane) {
          const int64_t head = first + lane, at = node * gat_.heads + head;
          const T* const own = gat_.h + at * gat_.channels;
          T* const to = grads.h + at * gat_.channels;
          Vec<T> sloped{};
          sum_both_ways(found, grad, first, lane, weights,
                        [&](int64_t c, int64_t count, const Vec<T>* sums) PGN_INLINE_LAMBDA {
                          store(to + c, sums[0], count);
                          sloped += sums[1] * load(own + c, count);
                        });
          grads.source_scores[at] = found.count > 0 ? sum_lanes(sloped) - total_mean[lane] : 0;
          grads.add_through_scores(gat_, node, head);
        }
      }
    });
  }

 private:
  static constexpr int64_t kGroup = kLanes<T>;

  template <class Term>
  PGN_INLINE static Vec<T> sum_edges(const Neighbours& found, Term&& term) {
    Vec<T> total[1];
    sum_in_runs<T>(0, found.count, total, [&](int64_t edge, int64_t end, auto& sum) PGN_INLINE_LAMBDA {
      for (; edge < end; ++edge) sum[0] += term(edge);
    });
    return total[0];
  }

  PGN_INLINE Vec<T> group(const T* per_head, int64_t row, int64_t first) const {
    return load(per_head + row * gat_.heads + first, gat_.heads - first);
  }

  PGN_INLINE Vec<T> raw_score(int64_t target, int64_t source, int64_t slot, int64_t first) const {
    const Vec<T> score = group(gat_.source_scores, source, first) + group(gat_.target_scores, target, first);
    return gat_.edge_scores ? score + group(gat_.edge_scores, slot, first) : score;
  }

  // Leaves each edge's weight, after dropout but not yet divided by the sum, in `weights`. Returns 1 / sum.
  PGN_INLINE Vec<T> softmax(int64_t node, const Neighbours& found, int64_t first, T* weights) const {
    Vec<T> highest = splat(-kInfinity<T>);
    for (int64_t edge = 0; edge < found.count; ++edge) {
      const Vec<T> score = gat_.leaky_relu(raw_score(node, found.nodes[edge], found.slots[edge], first));
      store(weights + edge * kGroup, score);
      highest = vmax(score, highest);
    }
    const Vec<T> sum = sum_edges(found, [&](int64_t edge) PGN_INLINE_LAMBDA {
      const Vec<T> weight = vexp(load(weights + edge * kGroup) - highest);
      store(weights + edge * kGroup,
            gat_.dropout.across_heads(weight, gat_.first_row + node, first, found.slots[edge]));
      return weight;
    });
    const Vec<T> inverse_sum = found.count > 0 ? 1 / sum : Vec<T>{};
    store(gat_.highest + node * gat_.heads + first, highest, gat_.heads - first);
    store(gat_.inverse_sum + node * gat_.heads + first, inverse_sum, gat_.heads - first);
    return inverse_sum;
  }

  // Writes an edge's weight after dropout, and then that times the leaky ReLU's slope. Returns the weight before
  // dropout times the slope.
  PGN_INLINE Vec<T> recompute_weight(int64_t target, int64_t source, int64_t slot, int64_t first, T* weights) const {
    const Vec<T> score = raw_score(target, source, slot, first);
    const Vec<T> weight =
        vexp(gat_.leaky_relu(score) - group(gat_.highest, target, first)) * group(gat_.inverse_sum, target, first);
    const Vec<T> slope = gat_.leaky_relu_gradient(score, weight);
    const Vec<T> dropped = gat_.dropout.across_heads(weight, gat_.first_row + target, first, slot);
    store(weights, dropped);
    store(weights + kGroup, dropped * slope);
    return weight * slope;
  }

  template <class Take>
  PGN_INLINE void sum_both_ways(const Neighbours& found, const T* rows, int64_t first, int64_t lane, const T* weights,
                                Take&& take) const {
    sum_neighbours<2>(
        found, rows + (first + lane) * gat_.channels, gat_.width, gat_.channels,
        [=](int64_t edge, int set) PGN_INLINE_LAMBDA { return weights[(2 * edge + set) * kGroup + lane]; }, take);
  }

  void differentiate_edges(int64_t node, const Neighbours& found, int64_t first, const T* grad, const T* means,
                           T* grad_edge_scores) const {
    for (int64_t edge = 0; edge < found.count; ++edge) {
      T weights[2 * kGroup];
      const Vec<T> sloped = recompute_weight(node, found.nodes[edge], found.slots[edge], first, weights);
      for (int64_t lane = 0, head = first; lane < kGroup && head < gat_.heads; ++lane, ++head) {
        const int64_t at = node * gat_.heads + head;
        const T* const source = gat_.h + found.nodes[edge] * gat_.width + head * gat_.channels;
        const T product = dot(grad + at * gat_.channels, source, gat_.channels);
        grad_edge_scores[found.slots[edge] * gat_.heads + head] =
            weights[kGroup + lane] * product - sloped[lane] * means[at];
      }
    }
  }

  const Attention<T> gat_;
};

}  // namespace PGN_ISA
}  // namespace pgn

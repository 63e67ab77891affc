// GAT on a crowded matrix, a head at a time, with a source in each lane: weights for all pairs, then tiled products.
#pragma once

#include "graph/gat.h"
#include "common/tiles.h"

namespace pgn {
inline namespace PGN_ISA {

template <class T>
class TiledHeads {
 public:
  TiledHeads(const Attention<T>& gat, const BitMatrix& edges)
      : gat_(gat),
        edges_(edges),
        nodes_(unpadded(gat.mask, gat.sources)),
        padded_(round_up(nodes_, kLanes<T>)),
        stride_(padded_ | kLanes<T>),
        vectors_(ceil_div(gat.channels, kLanes<T>)) {}

  // Compares the cycles that this takes with those of walking the edges.
  bool pays() const { return gat_.heads * head_cost() < edges_.edges() * (14 + gat_.heads * (1 + 2 * vectors_)); }

  void aggregate(const T* bias, T* out) const {
    for_each_head([&](int64_t head, const T* source_scores, T* weights) {
      for_each_row([&](int64_t node) { softmax(node, head, source_scores, weights + node * stride_); });
      const int64_t offset = head * gat_.channels;
      const TiledSum<T> product{
          {weights, stride_}, {gat_.h + offset, gat_.width}, nodes_, nodes_, gat_.channels, out + offset, gat_.width,
          gat_.mask};
      sum_tiles(product, MultiplyAdd{}, [&](int64_t first_node, int64_t end_node, int64_t first, int64_t end) {
        for (int64_t node = first_node; node < end_node; ++node) {
          T *const to = product.out + node * gat_.width + first, scale = gat_.inverse_sum[node * gat_.heads + head];
          for_each_vector<T>(end - first, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
            const Vec<T> sum =
                load(to + at, count) * scale + (bias ? load(bias + offset + first + at, count) : Vec<T>{});
            store(to + at, is_real(gat_.mask, node) ? sum : Vec<T>{}, count);
          });
        }
      });
    });
    clear_padding(out, gat_.width);
    clear_padding(gat_.highest, gat_.heads), clear_padding(gat_.inverse_sum, gat_.heads);
  }

  void differentiate(const AttentionGradients<T>& grads) const {
    for_each_head([&](int64_t head, const T* source_scores, T* weights) {
      const int64_t offset = head * gat_.channels;
      const Matrix<T> grad{grads.out + offset, gat_.width}, features{gat_.h + offset, gat_.width};
      const Buffer<T> products(nodes_ * stride_), to_sources(nodes_);
      sum_tiles(TiledSum<T>{grad, features.transposed(), nodes_, gat_.channels, nodes_, products.data(), stride_});
      for_each_row([&](int64_t node) {
        grads.target_scores[node * gat_.heads + head] =
            differentiate_row(node, head, source_scores, weights + node * stride_, &products[node * stride_]);
      });
      sum_over_rows(nodes_, nodes_, to_sources.data(),
                    [&](int64_t node, T* sums) { add_scaled(sums, T{1}, &products[node * stride_], nodes_); });
      sum_tiles(TiledSum<T>{Matrix<T>{weights, stride_}.transposed(), grad, nodes_, nodes_, gat_.channels,
                            grads.h + offset, gat_.width, gat_.mask});
      for (int64_t node = 0; node < nodes_; ++node) {
        grads.source_scores[node * gat_.heads + head] = to_sources[node];
        grads.add_through_scores(gat_, node, head);
      }
    });
    clear_padding(grads.h, gat_.width);
    clear_padding(grads.source_scores, gat_.heads), clear_padding(grads.target_scores, gat_.heads);
  }

 private:
  int64_t head_cost() const { return nodes_ * (padded_ * (vectors_ + 2) / 2 + 60 + 8 * vectors_) + 500; }

  // Calls body(head, that head's source scores side by side, room for its weights).
  template <class Body>
  void for_each_head(Body&& body) const {
    for_each_graph(gat_.heads, head_cost(), [&](int64_t head) {
      const Buffer<T> source_scores(padded_, 0), weights(nodes_ * stride_);
      for (int64_t node = 0; node < nodes_; ++node) source_scores[node] = gat_.source_scores[node * gat_.heads + head];
      body(head, source_scores.data(), weights.data());
    });
  }

  template <class Body>
  void for_each_row(Body&& body) const {
    parallel_for(nodes_, padded_ + 60, [&](int64_t begin, int64_t end) {
      for (int64_t node = begin; node < end; ++node) body(node);
    });
  }

  void clear_padding(T* rows, int64_t width) const {
    std::fill(rows + nodes_ * width, rows + gat_.sources * width, T{0});
  }

  // Leaves the weights after dropout, but not yet divided by their sum.
  void softmax(int64_t node, int64_t head, const T* source_scores, T* weights) const {
    const int64_t own = node * gat_.heads + head, padded = padded_;
    const T target_score = gat_.target_scores[own];
    Vec<T> highest = splat(-kInfinity<T>), sum{};
    for (int64_t at = 0; at < padded; at += kLanes<T>) {
      const Vec<T> score = gat_.leaky_relu(load(source_scores + at) + target_score);
      store(weights + at, edges_.lanes<T>(node, at) ? score : splat(-kInfinity<T>));
      highest = vmax(load(weights + at), highest);
    }
    const T top = std::max(max_lanes(highest), std::numeric_limits<T>::lowest());  // finite even with no edge
    for (int64_t at = 0; at < padded; at += kLanes<T>) {
      const Vec<T> weight = vexp(load(weights + at) - top);
      sum += weight;
      store(weights + at, gat_.dropout.across_slots(weight, gat_.first_row + node, head, at));
    }
    const T total = sum_lanes(sum);
    gat_.highest[own] = top;
    gat_.inverse_sum[own] = total == 0 ? 0 : 1 / total;
  }

  // Writes the weights after dropout, turns grad · h products into the gradients of scores, and returns their sum.
  T differentiate_row(int64_t node, int64_t head, const T* source_scores, T* weights, T* products) const {
    const int64_t own = node * gat_.heads + head, padded = padded_;
    const T target_score = gat_.target_scores[own], top = gat_.highest[own], inverse_sum = gat_.inverse_sum[own];
    const auto drop = [&](Vec<T> values, int64_t at) PGN_INLINE_LAMBDA {
      return gat_.dropout.across_slots(values, gat_.first_row + node, head, at);
    };
    Vec<T> weighted{}, total{};
    for (int64_t at = 0; at < padded; at += kLanes<T>) {
      const auto is_edge = edges_.lanes<T>(node, at);
      const Vec<T> weight = vexp(gat_.leaky_relu(load(source_scores + at) + target_score) - top) * inverse_sum;
      store(weights + at, is_edge ? weight : Vec<T>{});
      store(products + at, is_edge ? drop(load(products + at), at) : Vec<T>{});
      weighted += load(weights + at) * load(products + at);
    }
    const T mean = sum_lanes(weighted);
    for (int64_t at = 0; at < padded; at += kLanes<T>) {
      const Vec<T> weight = load(weights + at),
                   slope = gat_.leaky_relu_gradient(load(source_scores + at) + target_score, weight);
      const Vec<T> gradient = weight == 0 ? Vec<T>{} : slope * weight * (load(products + at) - mean);
      total += gradient;
      store(products + at, gradient);
      store(weights + at, drop(weight, at));
    }
    return sum_lanes(total);
  }

  const Attention<T> gat_;
  const BitMatrix& edges_;
  int64_t nodes_, padded_, stride_, vectors_;
};

}  // namespace PGN_ISA
}  // namespace pgn

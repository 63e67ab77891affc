// What GAT's two ways through a graph share: its arrays, each node's scores, and dropout.
#pragma once

#include "graph/neighbours.h"

namespace pgn {
inline namespace PGN_ISA {

// The hash of pygraphnlp/reference/gat.py, for a vector of heads or of slots.
template <class T>
class Dropout {
 public:
  Dropout(const Array& seed, double rate)
      : on_(bool(seed)),
        seed_(on_ ? uint32_t(*seed.as<int64_t>()) : 0),
        threshold_(IntLike<T>(rate * (1 << 24))),
        gain_(rate < 1 ? T(1 / (1 - rate)) : 0) {}

  PGN_INLINE Vec<T> across_heads(Vec<T> weights, int64_t row, int64_t first_head, int64_t slot) const {
    return on_ ? apply(weights, row, counting_from(first_head), uint32_t(slot)) : weights;
  }

  PGN_INLINE Vec<T> across_slots(Vec<T> weights, int64_t row, int64_t head, int64_t first_slot) const {
    return on_ ? apply(weights, row, uint32_t(head), counting_from(first_slot)) : weights;
  }

 private:
  using Words = typename VectorOf<uint32_t, 4 * kLanes<T>>::type;

  static PGN_INLINE Words counting_from(int64_t first) {
    return __builtin_convertvector(lane_numbers<T>(), Words) + uint32_t(first);
  }

  template <class Heads, class Slots>
  PGN_INLINE Vec<T> apply(Vec<T> weights, int64_t row, Heads heads, Slots slots) const {
    const Words draw = mix(mix(mix(seed_ + uint32_t(row)) + heads) + slots * 0x9E3779B9u);
    return weights * (__builtin_convertvector(draw >> 8, IntVec<T>) >= threshold_ ? splat(gain_) : Vec<T>{});
  }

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
struct GatInputs {
  Array h, att_src, att_dst, mask, seed, edge_scores, softmax;
  double negative_slope, dropout;

  int64_t batch() const { return h.shape[0]; }
  int64_t sources() const { return h.shape[1]; }
  int64_t targets() const { return (softmax.shape[1] - sources()) / 3; }
  int64_t edge_cost() const { return 20 + h.shape[2] * (h.shape[3] / 8 + 2); }
};

// One graph. Per-node arrays are [nodes, heads].
template <class T>
struct Attention {
  int64_t sources, targets, heads, channels, width, edge_cost, first_row;
  const T *h, *att_src, *att_dst, *edge_scores;
  const uint8_t* mask;
  T *source_scores, *target_scores, *highest, *inverse_sum;
  T slope;
  Dropout<T> dropout;

  Attention(const GatInputs& in, int64_t graph)
      : sources(in.sources()),
        targets(in.targets()),
        heads(in.h.shape[2]),
        channels(in.h.shape[3]),
        width(heads * channels),
        edge_cost(in.edge_cost()),
        first_row(graph * targets),
        h(of_graph<T>(in.h, graph)),
        att_src(in.att_src.as<T>()),
        att_dst(in.att_dst.as<T>()),
        edge_scores(in.edge_scores.as<T>()),
        mask(of_graph<uint8_t>(in.mask, graph)),
        source_scores(of_graph<T>(in.softmax, graph)),
        target_scores(source_scores + sources * heads),
        highest(target_scores + targets * heads),
        inverse_sum(highest + targets * heads),
        slope(T(in.negative_slope)),
        dropout(in.seed, in.dropout) {}

  void score_nodes(const T* given_target_scores) const {
    if (given_target_scores) std::copy_n(given_target_scores, targets * heads, target_scores);
    else std::fill_n(target_scores, targets * heads, T{0});
    parallel_for(sources, width / 4 + 10 * heads, [&](int64_t begin, int64_t end) {
      for (int64_t node = begin; node < end; ++node) {
        for (int64_t head = 0, at = node * heads; head < heads; ++head, ++at) {
          const int64_t length = is_real(mask, node) ? channels : 0;
          source_scores[at] = dot(h + at * channels, att_src + head * channels, length);
          if (att_dst) target_scores[at] += dot(h + at * channels, att_dst + head * channels, length);
        }
      }
    });
  }

  PGN_INLINE Vec<T> leaky_relu(Vec<T> score) const { return score > 0 ? score : score * slope; }

  // An edge that has all the weight has no gradient. Saying so gives 0 where cancelling would leave noise.
  PGN_INLINE Vec<T> leaky_relu_gradient(Vec<T> score, Vec<T> weight) const {
    return weight == 1 ? Vec<T>{} : score > 0 ? splat(T{1}) : splat(slope);
  }
};

template <class T>
struct AttentionGradients {
  const T* out;
  T *h, *source_scores, *target_scores, *edge_scores;

  // Adds what reaches one head of a node's features through its scores.
  PGN_INLINE void add_through_scores(const Attention<T>& gat, int64_t node, int64_t head) const {
    const int64_t at = node * gat.heads + head, channels = gat.channels;
    add_scaled(h + at * channels, source_scores[at], gat.att_src + head * channels, channels);
    if (gat.att_dst) add_scaled(h + at * channels, target_scores[at], gat.att_dst + head * channels, channels);
  }
};

}  // namespace PGN_ISA
}  // namespace pgn

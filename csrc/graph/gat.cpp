// out[i] = bias + sum over j of softmax_j(leaky_relu(att_dst · h[i] + att_src · h[j])) * h[j], for each head.
// A sparse graph is walked edge by edge, in either form; a crowded matrix goes to the tiled product.
#include "graph/gat_tiles.h"
#include "graph/gat_walk.h"
#include "graph/aggregate.h"

namespace pgn {
namespace {

template <class T, class Graph>
void aggregate(const Attention<T>& gat, const Graph& incoming, const T* bias, T* out) {
  if constexpr (std::is_same_v<Graph, BitMatrix>) {
    if (const TiledHeads<T> tiled(gat, incoming); tiled.pays()) return tiled.aggregate(bias, out);
  }
  EdgeWalk<T>(gat).aggregate(incoming, bias, out);
}

template <class T>
void differentiate(const Attention<T>& gat, const BitMatrix& incoming, const AttentionGradients<T>& grads) {
  if (const TiledHeads<T> tiled(gat, incoming); tiled.pays()) tiled.differentiate(grads);
  else EdgeWalk<T>(gat).differentiate(incoming, incoming.by_source(), grads);
}

template <class T>
void differentiate(const Attention<T>& gat, const std::pair<SortedEdges, SortedEdges>& listings,
                   const AttentionGradients<T>& grads) {
  EdgeWalk<T>(gat).differentiate(listings.first, listings.second, grads);
}

// `incoming(b)` makes graph b's listing by target.
template <class MakeGraph>
void forward(const GatInputs& in, int64_t edges, const Array& bias, const Array& target_scores, const Array& out,
             MakeGraph&& incoming) {
  if (!in.softmax) return;
  with_float_type(in.h, [&]<class T>(T) {
    for_each_graph(in.batch(), (edges + in.targets()) * in.edge_cost(), [&](int64_t b) {
      const Attention<T> attention(in, b);
      attention.score_nodes(of_graph<T>(target_scores, b));
      aggregate(attention, incoming(b), bias.as<T>(), of_graph<T>(out, b));
    });
  });
}

// `listings(b)` makes graph b's matrix, or its listings by target and by source.
template <class MakeGraphs>
void backward(const GatInputs& in, int64_t edges, const Array& grad, const Array& grad_h, const Array& grad_parameters,
              const Array& grad_edge_scores, const Array& grad_target_scores, MakeGraphs&& listings) {
  with_float_type(in.h, [&]<class T>(T) {
    const int64_t batch = in.batch(), sources = in.sources(), targets = in.targets();
    const int64_t heads = in.h.shape[2], channels = in.h.shape[3], width = heads * channels;
    const Buffer<T> to_sources(batch * sources * heads), scratch(grad_target_scores ? 0 : batch * targets * heads);
    T* const to_targets = grad_target_scores ? grad_target_scores.as<T>() : scratch.data();
    for_each_graph(in.softmax ? batch : 0, 4 * (edges + targets) * in.edge_cost(), [&](int64_t b) {
      T* to_edges = of_graph<T>(grad_edge_scores, b);
      if (to_edges) std::fill_n(to_edges, grad_edge_scores.shape[1] * heads, T{0});
      differentiate(Attention<T>(in, b), listings(b),
                    {of_graph<T>(grad, b), of_graph<T>(grad_h, b), &to_sources[b * sources * heads],
                     to_targets + b * targets * heads, to_edges});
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

int64_t count_loops(const GatInputs& in, bool self_loops) {
  return self_loops ? std::min(in.sources(), in.targets()) : 0;
}

SortedEdges edges_of(const GatInputs& in, const Array& index, int64_t nodes, bool self_loops, int64_t b) {
  return {index, nodes, in.sources() + in.targets() - nodes, of_graph<uint8_t>(in.mask, b),
          count_loops(in, self_loops)};
}

// `result` is the output or its gradient.
bool nodes_fit(const GatInputs& in, const Array& result, const Array& bias = {}) {
  const int64_t sources = in.sources(), targets = result.shape[1], heads = in.h.shape[2], channels = in.h.shape[3];
  return in.h.rank == 4 && result.is({in.batch(), targets, heads, channels}) &&
         in.softmax.is({in.batch(), sources + 3 * targets, heads}) && in.att_src.is({heads, channels}) &&
         in.att_dst.is_null_or({heads, channels}) && bias.is_null_or({heads * channels}) &&
         in.mask.is_null_or({in.batch(), sources}) && (sources == targets || (!in.att_dst && !in.mask));
}

bool matrix_fits(const GatInputs& in, const Array& adj) {
  return in.sources() == in.targets() && is_adjacency(adj, in.batch(), in.targets(), in.sources());
}

bool list_fits(const GatInputs& in, const Array& index, int64_t nodes, bool self_loops) {
  const int64_t edges = SortedEdges::count(index, nodes);
  return edges >= 0 && in.edge_scores.is_null_or({edges + count_loops(in, self_loops), in.h.shape[2]});
}

}  // namespace

template <>
void gat_dense<kIsa>(Array h, Array att_src, Array att_dst, Array bias, Array mask, Array seed, Array adj,
                     bool self_loops, double negative_slope, double dropout, Array out, Array softmax) {
  const GatInputs in{h, att_src, att_dst, mask, seed, {}, softmax, negative_slope, dropout};
  require(nodes_fit(in, out, bias) && matrix_fits(in, adj));
  forward(in, guess_edges(adj), bias, {}, out, [&](int64_t b) { return edges_of(adj, mask, self_loops, b); });
}

template <>
void gat_dense_backward<kIsa>(Array grad, Array softmax, Array h, Array att_src, Array att_dst, Array mask, Array seed,
                              Array adj, bool self_loops, double negative_slope, double dropout, Array grad_h,
                              Array grad_parameters) {
  const GatInputs in{h, att_src, att_dst, mask, seed, {}, softmax, negative_slope, dropout};
  require(nodes_fit(in, grad) && matrix_fits(in, adj));
  backward(in, guess_edges(adj), grad, grad_h, grad_parameters, {}, {},
           [&](int64_t b) { return edges_of(adj, mask, self_loops, b); });
}

template <>
void gat_edges<kIsa>(Array h, Array att_src, Array att_dst, Array bias, Array mask, Array seed, Array edge_scores,
                     Array target_scores, Array, Array by_target, Array, bool self_loops, double negative_slope,
                     double dropout, Array out, Array softmax) {
  const GatInputs in{h, att_src, att_dst, mask, seed, edge_scores, softmax, negative_slope, dropout};
  require(nodes_fit(in, out, bias) && list_fits(in, by_target, in.targets(), self_loops) &&
          target_scores.is_null_or({in.batch(), in.targets(), h.shape[2]}));
  forward(in, by_target.shape[0] / 2, bias, target_scores, out,
          [&](int64_t b) { return edges_of(in, by_target, in.targets(), self_loops, b); });
}

template <>
void gat_edges_backward<kIsa>(Array grad, Array softmax, Array h, Array att_src, Array att_dst, Array mask, Array seed,
                              Array edge_scores, Array, Array by_source, Array by_target, bool self_loops,
                              double negative_slope, double dropout, Array grad_h, Array grad_parameters,
                              Array grad_edge_scores, Array grad_target_scores) {
  const GatInputs in{h, att_src, att_dst, mask, seed, edge_scores, softmax, negative_slope, dropout};
  require(nodes_fit(in, grad) && list_fits(in, by_target, in.targets(), self_loops) &&
          list_fits(in, by_source, in.sources(), self_loops));
  backward(in, by_target.shape[0] / 2, grad, grad_h, grad_parameters, grad_edge_scores, grad_target_scores,
           [&](int64_t b) {
             return std::pair(edges_of(in, by_target, in.targets(), self_loops, b),
                              edges_of(in, by_source, in.sources(), self_loops, b));
           });
}

}  // namespace pgn

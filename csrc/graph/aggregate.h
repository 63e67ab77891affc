// The CPU kernels of GCN and GAT. The file of the same name in pygraphnlp/ops/ describes each one's arguments.
#pragma once

#include <optional>

#include "common/array.h"
#include "common/isa.h"

namespace pgn {

// edges.cpp
template <Isa>
void sort_edges(Array edge_index, int64_t sources, int64_t targets, bool by_source, Array index);

// gcn.cpp
template <Isa>
void gcn_dense(Array h, Array adj, Array bias, Array mask, std::optional<double> self_loop, int normalize,
               double min_degree, int activation, Array out, Array degree);
template <Isa>
void gcn_dense_backward(Array grad, Array h, Array adj, Array mask, Array out, Array degree,
                        std::optional<double> self_loop, int normalize, double min_degree, int activation, bool for_adj,
                        bool for_bias, Array grad_h, Array grad_adj, Array grad_bias);
template <Isa>
void gcn_edges(Array h, Array edge_weight, Array bias, Array mask, Array edge_index, Array by_target, Array by_source,
               std::optional<double> self_loop, bool keep_loops, int normalize, double min_degree, int activation,
               Array out, Array degree);
template <Isa>
void gcn_edges_backward(Array grad, Array h, Array edge_weight, Array mask, Array by_target, Array by_source, Array out,
                        Array degree, std::optional<double> self_loop, bool keep_loops, int normalize,
                        double min_degree, int activation, bool for_weight, bool for_bias, Array grad_h,
                        Array grad_weight, Array grad_bias);

// gat.cpp
template <Isa>
void gat_dense(Array h, Array att_src, Array att_dst, Array bias, Array mask, Array seed, Array adj, bool self_loops,
               double negative_slope, double dropout, Array out, Array softmax);
template <Isa>
void gat_dense_backward(Array grad, Array softmax, Array h, Array att_src, Array att_dst, Array mask, Array seed,
                        Array adj, bool self_loops, double negative_slope, double dropout, Array grad_h,
                        Array grad_parameters);
template <Isa>
void gat_edges(Array h, Array att_src, Array att_dst, Array bias, Array mask, Array seed, Array edge_scores,
               Array target_scores, Array edge_index, Array by_target, Array by_source, bool self_loops,
               double negative_slope, double dropout, Array out, Array softmax);
template <Isa>
void gat_edges_backward(Array grad, Array softmax, Array h, Array att_src, Array att_dst, Array mask, Array seed,
                        Array edge_scores, Array target_scores, Array by_source, Array by_target, bool self_loops,
                        double negative_slope, double dropout, Array grad_h, Array grad_parameters,
                        Array grad_edge_scores, Array grad_target_scores);

// projection.cpp
template <Isa>
void project_rows(Array x, Array weight, Array mask, Array out);
template <Isa>
void project_rows_backward(Array grad, Array x, Array weight, Array mask, bool for_x, bool for_weight, Array grad_x,
                           Array grad_weight);

// gcn_prepared.cpp
template <Isa>
void gcn_prepared(Array h, Array bias, Array index, Array weights, Array reverse_index, Array reverse_weights,
                  int64_t targets, Array out);

}  // namespace pgn

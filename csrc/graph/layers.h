// A whole layer's pass in one call. pygraphnlp/ops/layers.py describes the arguments.
#pragma once

#include <optional>

#include "common/array.h"
#include "common/isa.h"

namespace pgn {

template <Isa>
void dense_gcn_layer(Array x, Array weight, Array bias, Array adj, Array mask, std::optional<double> self_loop,
                     double min_degree, Array h, Array out, Array degree);
template <Isa>
void dense_gcn_layer_backward(Array grad, Array x, Array weight, Array adj, Array mask, Array h, Array degree,
                              std::optional<double> self_loop, double min_degree, Array grad_x, Array grad_weight,
                              Array grad_bias, Array grad_adj);
template <Isa>
void edge_gcn_layer(Array x, Array weight, Array bias, Array edge_index, Array edge_weight,
                    std::optional<double> self_loop, int normalize, Array by_target, Array by_source, Array h,
                    Array out, Array degree);
template <Isa>
void edge_gcn_layer_backward(Array grad, Array x, Array weight, Array edge_weight, Array by_source, Array degree,
                             Array kept, std::optional<double> self_loop, int normalize, Array grad_x,
                             Array grad_weight, Array grad_bias);
template <Isa>
void prepared_gcn_layer(Array x, Array weight, Array bias, Array index, Array weights, Array out);
template <Isa>
void prepared_gcn_layer_backward(Array grad, Array x, Array weight, Array index, Array weights, Array grad_x,
                                 Array grad_weight, Array grad_bias);
template <Isa>
void dense_gat_layer(Array x, Array weight, Array att_src, Array att_dst, Array bias, Array adj, Array mask, Array seed,
                     bool self_loops, double negative_slope, double dropout, Array h, Array out, Array softmax);
template <Isa>
void dense_gat_layer_backward(Array grad, Array x, Array weight, Array att_src, Array att_dst, Array adj, Array mask,
                              Array seed, Array h, Array softmax, bool self_loops, double negative_slope,
                              double dropout, Array grad_x, Array grad_weight, Array grad_parameters);
template <Isa>
void edge_gat_layer(Array x, Array weight, Array att_src, Array att_dst, Array bias, Array edge_index, Array seed,
                    bool self_loops, double negative_slope, double dropout, Array by_target, Array by_source, Array h,
                    Array out, Array softmax);
template <Isa>
void edge_gat_layer_backward(Array grad, Array x, Array weight, Array att_src, Array att_dst, Array seed,
                             Array by_target, Array by_source, Array h, Array softmax, Array kept, bool self_loops,
                             double negative_slope, double dropout, Array grad_x, Array grad_weight,
                             Array grad_parameters);

}  // namespace pgn

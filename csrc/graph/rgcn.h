// The relational GCN's CPU kernels. pygraphnlp/ops/rgcn.py describes the arguments.
#pragma once

#include "common/array.h"
#include "common/isa.h"

namespace pgn {

template <Isa>
void rgcn_edges(Array x, Array weight, Array root, Array bias, Array edge_index, Array edge_type, int64_t targets,
                bool mean, Array out);
template <Isa>
void rgcn_edges_backward(Array grad, Array x, Array weight, Array root, Array edge_index, Array edge_type, bool mean,
                         bool for_x, bool for_weight, bool for_root, bool for_bias, Array grad_x, Array grad_weight,
                         Array grad_root, Array grad_bias);

}  // namespace pgn

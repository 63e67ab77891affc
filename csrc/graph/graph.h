// The graph ops' CPU kernels. The file of the same name in pygraphnlp/ops/ describes each one's arguments.
#pragma once

#include <optional>

#include "common/array.h"
#include "common/isa.h"

namespace pgn {

// distance.cpp
template <Isa>
void distances(Array x, Array y, int p, Array dist);
template <Isa>
void distances_backward(Array grad, Array x, Array y, int p, Array dist, bool for_x, bool for_y, Array grad_x,
                        Array grad_y);
template <Isa>
void minmax(Array x, Array y, int p, Array mask, Array y_mask, Array edge_mask, std::optional<int64_t> top_k,
            std::optional<double> diagonal, bool for_gradient, Array adj, Array dist, Array roles, Array extremes);
template <Isa>
void minmax_backward(Array grad, Array x, Array y, int p, Array dist, Array roles, Array extremes, bool for_x,
                     bool for_y, Array grad_x, Array grad_y);

// topk.cpp
template <Isa>
void keep_largest(Array adj, int64_t k, Array row_mask, Array column_mask, Array edge_mask, bool for_gradient,
                  Array out, Array kept);
template <Isa>
void keep_marked(Array values, Array kept, Array out);

}  // namespace pgn

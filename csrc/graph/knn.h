// The nearest-neighbour kernels. pygraphnlp/ops/knn.py describes each one's arguments.
#pragma once

#include "common/array.h"
#include "common/isa.h"

namespace pgn {

// Integer and bfloat16 products that only some processors of an instruction set have, from none to the fastest.
enum class DotProducts { plain, vnni, amx };

// The fastest that this process may use. Defined with the bindings.
DotProducts usable_dot_products();

template <Isa>
void nearest(Array x, Array y, int p, Array batch, Array mask, Array y_mask, Array edge_mask, bool skip_self, int64_t k,
             Array index);
template <Isa>
void minmax_nearest(Array x, Array y, int p, Array batch, Array mask, Array y_mask, Array edge_mask, bool skip_self,
                    int64_t k, Array weights, Array index, Array dist, Array may_hold_max);
template <Isa>
void minmax_nearest_backward(Array grad, Array x, Array y, int p, Array batch, Array mask, Array y_mask,
                             Array edge_mask, bool skip_self, Array dist, Array index, Array may_hold_max, bool for_x,
                             bool for_y, Array grad_x, Array grad_y);

}  // namespace pgn

// The CRF's CPU kernels. pygraphnlp/ops/crf.py describes their arguments.
#pragma once

#include <optional>
#include <utility>

#include "common/array.h"
#include "common/isa.h"

namespace pgn {

inline StridedArray batch_major(StridedArray array, bool batch_first) {
  if (batch_first) return array;
  std::swap(array.shape[0], array.shape[1]);
  std::swap(array.stride[0], array.stride[1]);
  return array;
}

// One signature for each kernel, which its CUDA launcher has too.
#define PGN_CRF_INPUTS                                                                           \
  const StridedArray &emissions, const Array &transitions, const Array &start, const Array &end, \
      const StridedArray &mask
#define PGN_CRF_TARGETS const StridedArray &tags, std::optional<int64_t> ignore_index, int reduction, bool batch_first

using CrfBestPaths = void(PGN_CRF_INPUTS, bool validate, std::optional<int64_t> n, const Array& tags,
                          const Array& scores);
using CrfForward = void(PGN_CRF_INPUTS, PGN_CRF_TARGETS, bool validate, bool for_gradient, const Array& log_likelihood,
                        const Array& trellis);
using CrfBackward = void(PGN_CRF_INPUTS, PGN_CRF_TARGETS, const Array& trellis, const StridedArray& grad,
                         const StridedArray& grad_emissions, const Array& grad_transitions, const Array& grad_start,
                         const Array& grad_end);
using CrfPosteriors = void(PGN_CRF_INPUTS, bool validate, const StridedArray& marginals);

template <Isa>
CrfBestPaths crf_best_paths;
template <Isa>
CrfForward crf_forward;
template <Isa>
CrfBackward crf_backward;
template <Isa>
CrfPosteriors crf_posteriors;

}  // namespace pgn

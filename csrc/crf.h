// The CRF's CPU kernels. pygraphnlp/ops/crf.py describes their arguments.
#pragma once

#include <optional>

#include "array.h"
#include "isa.h"

namespace pgn {

// One signature for each kernel, which its CUDA launcher has too.
#define PGN_CRF_INPUTS                                                                           \
  const StridedArray &emissions, const Array &transitions, const Array &start, const Array &end, \
      const StridedArray &mask

using CrfBestPaths = void(PGN_CRF_INPUTS, bool validate, std::optional<int64_t> n, const Array& tags,
                          const Array& scores);
using CrfForward = void(PGN_CRF_INPUTS, const StridedArray& tags, std::optional<int64_t> ignore_index, bool validate,
                        bool for_gradient, const Array& log_likelihood, const Array& trellis);
using CrfBackward = void(PGN_CRF_INPUTS, const StridedArray& tags, std::optional<int64_t> ignore_index,
                         const Array& trellis, const StridedArray& grad, const StridedArray& grad_emissions,
                         const Array& grad_transitions, const Array& grad_start, const Array& grad_end);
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

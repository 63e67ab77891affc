// The host functions that launch the CUDA kernels. A .cu file defines each, and module.cpp binds it.
#pragma once

#include <optional>

#include "common/array.h"
#include "crf/crf.h"

namespace pgn::cuda {

// Throws if the current device cannot run these kernels: its driver is too old, or nothing was compiled for it.
void load_kernels();

// CRF
CrfBestPaths crf_best_paths;
CrfForward crf_forward;
CrfBackward crf_backward;
CrfPosteriors crf_posteriors;

// ROUGE
// Takes rows [B, L] for aligned pairs, or sets of rows [B, N, L] for all pairs.
void rouge_ngrams(Array targets, Array predictions, std::optional<int64_t> pad_id, int64_t n, Array scores);
void rouge_lcs(Array targets, Array predictions, std::optional<int64_t> pad_id, Array scores);
void rouge_shared(Array a, Array b, std::optional<int64_t> pad_id, Array counts);

}  // namespace pgn::cuda

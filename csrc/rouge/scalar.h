// The arithmetic of ROUGE that the CPU and CUDA kernels share.
#pragma once

#include <cstdint>
#include <type_traits>

#include "common/host_device.h"

namespace pgn {

// What two texts' hits are.
struct Metric {
  enum Kind { ngrams, distinct_tokens, lcs, summary_lcs };
  Kind kind;
  int64_t n = 1;

  // The most hits that a text of this length can have.
  PGN_HOST_DEVICE int units(int length) const { return length < n ? 0 : int(length - n + 1); }
};

// The correctly rounded quotient of a count and a positive count.
template <class T>
PGN_HOST_DEVICE T ratio(T part, T whole) {
#ifdef __CUDA_ARCH__
  // The steps of nvcc's own division, less its slow branch for extreme values, which a part of 0 would take.
  if constexpr (std::is_same_v<T, float>) {
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(whole));
    inverse = fmaf(inverse, fmaf(-whole, inverse, 1), inverse);
    const float quotient = part * inverse;
    return fmaf(inverse, fmaf(-whole, quotient, part), quotient);
  }
#endif
  return part / whole;
}

// Writes one pair's result: precision, recall and F1, or just the hits if T is an integer.
template <class T>
PGN_HOST_DEVICE void write_result(T* results, int64_t pair, int hits, int target_units, int prediction_units) {
  if constexpr (std::is_integral_v<T>) {
    results[pair] = hits;
  } else {
    // With no units there are no hits, and any other divisor gives 0.
    const int targets = target_units > 1 ? target_units : 1, predictions = prediction_units > 1 ? prediction_units : 1;
    const T precision = ratio(T(hits), T(predictions)), recall = ratio(T(hits), T(targets));
    results[3 * pair] = precision;
    results[3 * pair + 1] = recall;
    // Doubles round as rouge-score's do. Floats take the form that rounds once.
    if constexpr (sizeof(T) == 8) results[3 * pair + 2] = hits ? 2 * precision * recall / (precision + recall) : 0;
    else results[3 * pair + 2] = ratio(2 * T(hits), T(targets) + T(predictions));
  }
}

// One column of the longest-common-subsequence table, a bit for each row (Hyyrö, 2004). `flat` starts as all ones,
// and has a zero wherever the length grows. `carry` runs from each word of rows to the next.
template <class Word>
PGN_HOST_DEVICE Word advance_lcs(Word flat, Word matches, unsigned& carry) {
  const Word partial = flat + (flat & matches), sum = partial + carry;
  carry = (partial < flat) | (sum < partial);
  return sum | (flat & ~matches);
}

}  // namespace pgn

// The arithmetic of ROUGE that the CPU and CUDA kernels share.
#pragma once

#include <cstdint>
#include <type_traits>

#include "host_device.h"

namespace pgn {

// What two texts' hits are.
struct Metric {
  enum Kind { ngrams, distinct_tokens, lcs, summary_lcs };
  Kind kind;
  int64_t n = 1;

  // The most hits that a text of this length can have.
  PGN_HOST_DEVICE int units(int length) const { return length < n ? 0 : int(length - n + 1); }
};

// Writes one pair's result: precision, recall and F1, or just the hits if T is an integer.
template <class T>
PGN_HOST_DEVICE void write_result(T* results, int64_t pair, int hits, int target_units, int prediction_units) {
  if constexpr (std::is_integral_v<T>) {
    results[pair] = hits;
  } else {
    // With no units there are no hits, and any other divisor gives 0.
    const int targets = target_units > 1 ? target_units : 1, predictions = prediction_units > 1 ? prediction_units : 1;
    const T precision = T(hits) / T(predictions), recall = T(hits) / T(targets);
    results[3 * pair] = precision;
    results[3 * pair + 1] = recall;
    // Doubles round as rouge-score's do. Floats take the form that rounds once.
    if constexpr (sizeof(T) == 8) results[3 * pair + 2] = hits ? 2 * precision * recall / (precision + recall) : 0;
    else results[3 * pair + 2] = 2 * T(hits) / (T(targets) + T(predictions));
  }
}

// Folds a token into a hash, whose high bits are the good ones. Hashes only choose where a search starts.
PGN_HOST_DEVICE uint64_t hash_token(uint64_t hash, int64_t token) {
  const uint64_t mixed = (hash ^ uint64_t(token)) * 0x9e3779b97f4a7c15;
  return (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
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

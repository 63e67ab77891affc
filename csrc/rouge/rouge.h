// ROUGE on the CPU: the ops' kernels, and the pieces that the scorer of text is made of.
#pragma once

#include <optional>

#include "common/array.h"
#include "common/isa.h"
#include "rouge/table.h"

namespace pgn {

// Counts and positions are 32-bit, and a common subsequence takes quadratic time.
constexpr int64_t kMaxRougeTokens = int64_t{1} << 30;
constexpr int64_t kMaxLcsCells = int64_t{1} << 40;

struct Text {
  Tokens tokens;
  std::span<const int> sentence_lengths = {};  // for summary_lcs only
  int length() const { return int(tokens.size()); }
};

// What one thread reuses from pair to pair.
struct RougeScratch {
  GramNumbers numbers;
  std::vector<int> counts;
  std::vector<uint64_t> matches, columns, carries;
};

template <Isa>
int count_hits(const Text& target, const Text& prediction, Metric metric, RougeScratch& scratch);

// `results` is [N, M, 3], or [N, M] for integers. Each side's tokens must follow one another in memory.
template <Isa>
void score_all_pairs(std::span<const Text> targets, std::span<const Text> predictions, Metric metric, Array results);

// Appends the tokens of the runs of ASCII letters, ASCII digits and bytes above 127, with capitals lowered.
template <Isa>
void append_words(std::string_view text, Vocabulary& vocabulary, std::vector<int64_t>& tokens);

// Takes rows [B, L] for aligned pairs, or sets of rows [B, N, L] for all pairs.
template <Isa>
void rouge_ngrams(Array targets, Array predictions, std::optional<int64_t> pad_id, int64_t n, Array scores);
template <Isa>
void rouge_lcs(Array targets, Array predictions, std::optional<int64_t> pad_id, Array scores);
template <Isa>
void rouge_shared(Array a, Array b, std::optional<int64_t> pad_id, Array counts);

// Roughly the CPU cycles for one pair.
inline int64_t rouge_cost(Metric metric, int64_t target_length, int64_t prediction_length) {
  const bool quadratic = metric.kind == Metric::lcs || metric.kind == Metric::summary_lcs;
  const bool hashed = std::min(target_length, prediction_length) > 64;
  return 40 + (hashed ? 16 : 4) * (target_length + prediction_length) +
         (quadratic ? target_length * prediction_length / 64 : 0);
}

}  // namespace pgn

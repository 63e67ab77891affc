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

using Texts = std::span<const Text>;

// The tokens of at least one text, which must follow one another in memory.
inline Tokens all_tokens(Texts texts) {
  return {texts.front().tokens.data(), texts.back().tokens.data() + texts.back().tokens.size()};
}

// Of values for all_tokens(texts), the first `count` that belong to one text.
template <class T>
std::span<T> part_of(std::span<T> values, Texts texts, int64_t index, size_t count) {
  return values.subspan(count ? texts[index].tokens.data() - texts[0].tokens.data() : 0, count);
}

// What one thread reuses from pair to pair.
struct RougeScratch {
  GramNumbers numbers;
  std::vector<int> counts;
  std::vector<uint64_t> matches, columns, carries;
};

template <Isa>
int count_hits(const Text& target, const Text& prediction, Metric metric, RougeScratch& scratch);

// `results` is [N, M, 3]. Here and below, each side's tokens must follow one another in memory.
template <Isa>
void score_all_pairs(Texts targets, Texts predictions, Metric metric, Array results);

// The same for ROUGE-L, many predictions to an instruction. Neither side may be empty.
template <Isa>
void score_lcs_in_lanes(Texts targets, Texts predictions, Array results);

// The indices of the texts whose ROUGE-L F1 is at most `threshold` with all of the pool and all kept before them.
// `check_interrupt` is called now and then, and may throw.
template <Isa>
std::vector<int64_t> keep_novel(Texts texts, Texts pool, double threshold, void (*check_interrupt)());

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

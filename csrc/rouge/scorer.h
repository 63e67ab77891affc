// ROUGE on text: from bytes, as Alphabet leaves them, to tokens and on to scores.
#pragma once

#include "rouge/corpus.h"

namespace pgn {

// The ROUGE types of a call, and an array [..., 3] for the scores of each.
struct Scores {
  std::vector<Metric> metrics;
  std::vector<Array> arrays;

  bool need_sentences() const {
    return std::ranges::any_of(metrics, [](Metric metric) { return metric.kind == Metric::summary_lcs; });
  }
};

// The metric of a name such as "rouge2". Its errors are worded as rouge-score's are.
inline Metric metric_named(std::string_view name) {
  if (name == "rougeL") return {Metric::lcs};
  if (name == "rougeLsum") return {Metric::summary_lcs};
  if (name == "rouge0") throw std::invalid_argument("rougen requires positive n: rouge0");
  if (name.size() == 6 && name.starts_with("rouge") && name[5] >= '1' && name[5] <= '9')
    return {Metric::ngrams, name[5] - '0'};
  throw std::invalid_argument("Invalid rouge type: " + std::string(name));
}

struct RawTexts {
  std::vector<std::string_view> views;
  size_t bytes = 0;
};

// With `by_line`, each line is a sentence. `stems` is null for no stemming.
template <Isa>
Corpus read_texts(const RawTexts& texts, bool by_line, Stems* stems);

// A text's tokens, each followed by a space.
template <Isa>
std::string spell_tokens(std::string_view text, Stems* stems);

// The corpus is `pairs` targets, and then a prediction for each or one for all.
template <Isa>
void score_pairs(const Corpus& corpus, int64_t pairs, const Scores& scores);

// The texts are targets, and then a prediction for each. A thread splits a pair and scores it while it is in cache.
template <Isa>
void split_and_score_pairs(const RawTexts& texts, const Scores& scores);

// Writes an id for each token of the corpus, counting from 1 in order of arrival, and each text's length.
inline void number_tokens(const Corpus& corpus, int64_t* ids, int64_t* lengths) {
  PairTable table;
  std::ranges::transform(corpus.tokens, ids, [&](int64_t token) { return table.add({token, 0}); });
  for (size_t index = 0; index < corpus.size(); ++index) lengths[index] = corpus[index].length();
}

}  // namespace pgn

// Splits texts and scores aligned pairs of them, by the formulas at the head of rouge.cpp.
#include "rouge/scorer.h"

#include "common/parallel.h"

namespace pgn {

template <>
int count_hits<kIsa>(const Text&, const Text&, Metric, RougeScratch&);
template <>
void append_words<kIsa>(std::string_view, Vocabulary&, std::vector<int64_t>&);

namespace {

// Of English prose. They only size tables and choose the number of threads.
constexpr int kBytesPerToken = 5, kBytesPerLongWord = 32, kCyclesPerByte = 3;

struct Memory {
  Vocabulary vocabulary;
  Corpus corpus;
  RougeScratch scratch;
};

// Allocating would take longer than scoring, so each thread keeps its memory, unless the texts are huge.
template <class Body>
void with_memory(size_t text_bytes, Body&& body) {
  constexpr size_t kMostBytesKept = 1 << 21;
  thread_local Memory kept;
  const auto fresh = text_bytes > kMostBytesKept ? std::make_unique<Memory>() : nullptr;
  body(fresh ? *fresh : kept);
}

void score_pair(const Text& target, const Text& prediction, RougeScratch& scratch, const Scores& scores, int64_t pair) {
  for (size_t type = 0; type < scores.metrics.size(); ++type) {
    const Metric metric = scores.metrics[type];
    const Array& array = scores.arrays[type];
    const int hits = count_hits<kIsa>(target, prediction, metric, scratch);
    with_float_type(array, [&]<class T>(T) {
      write_result(array.as<T>(), pair, hits, metric.units(target.length()), metric.units(prediction.length()));
    });
  }
}

int64_t pair_cost(const Scores& scores, int64_t length) {
  int64_t cost = 0;
  for (const Metric metric : scores.metrics) cost += rouge_cost(metric, length, length);
  return cost;
}

}  // namespace

template <>
Corpus read_texts<kIsa>(const RawTexts& texts, bool by_line, Stems* stems) {
  Corpus corpus;
  corpus.reserve(texts.views.size(), texts.bytes / kBytesPerToken);
  Vocabulary unstemmed;
  if (!stems) unstemmed.reset(texts.bytes / (2 * kBytesPerLongWord));
  else if (stems->full()) *stems = Stems();
  for (const auto text : texts.views) corpus.add<kIsa>(text, by_line, stems ? stems->vocabulary : unstemmed);
  if (stems) stems->replace(corpus.tokens);
  return corpus;
}

template <>
std::string spell_tokens<kIsa>(std::string_view text, Stems* stems) {
  if (stems && stems->full()) *stems = Stems();
  Vocabulary unstemmed;
  Vocabulary& vocabulary = stems ? stems->vocabulary : unstemmed;
  std::vector<int64_t> tokens;
  append_words<kIsa>(text, vocabulary, tokens);
  if (stems) stems->replace(tokens);
  std::string spelled;
  for (const int64_t token : tokens) (spelled += vocabulary.spelling(token)) += ' ';
  return spelled;
}

template <>
void score_pairs<kIsa>(const Corpus& corpus, int64_t pairs, const Scores& scores) {
  if (!pairs) return;
  const bool shared = int64_t(corpus.size()) < 2 * pairs;
  const size_t tokens = corpus.tokens.size() + (shared ? (pairs - 1) * corpus[pairs].tokens.size() : 0);
  parallel_for(pairs, pair_cost(scores, tokens / (2 * pairs)), [&](int64_t begin, int64_t end) {
    with_memory(corpus.tokens.size() * kBytesPerToken, [&](Memory& memory) {
      for (int64_t pair = begin; pair < end; ++pair)
        score_pair(corpus[pair], corpus[pairs + (shared ? 0 : pair)], memory.scratch, scores, pair);
    });
  });
}

template <>
void split_and_score_pairs<kIsa>(const RawTexts& texts, const Scores& scores) {
  const int64_t pairs = texts.views.size() / 2;
  if (!pairs) return;
  const bool by_line = scores.need_sentences();
  const int64_t mean_bytes = texts.bytes / pairs;
  const int64_t cost = kCyclesPerByte * mean_bytes + pair_cost(scores, mean_bytes / (2 * kBytesPerToken));
  parallel_for(pairs, cost, [&](int64_t begin, int64_t end) {
    for (int64_t pair = begin; pair < end; ++pair) {
      const std::string_view target = texts.views[pair], prediction = texts.views[pairs + pair];
      const size_t bytes = target.size() + prediction.size();
      with_memory(bytes, [&](Memory& memory) {
        auto& [vocabulary, corpus, scratch] = memory;
        vocabulary.reset(bytes / kBytesPerLongWord);
        corpus.clear();
        corpus.add<kIsa>(target, by_line, vocabulary);
        corpus.add<kIsa>(prediction, by_line, vocabulary);
        score_pair(corpus[0], corpus[1], scratch, scores, pair);
      });
    }
  });
}

}  // namespace pgn

// The hits of one pair of texts:
//   ROUGE-N     the sum over n-grams g of min(count of g in the target, count of g in the prediction)
//   ROUGE-L     the length of a longest common subsequence (LCS)
//   ROUGE-Lsum  the tokens of each target sentence that are on its LCS with any predicted sentence, clipped likewise
#include "rouge/rouge.h"
#include "rouge/lcs.h"
#include "common/simd.h"

namespace pgn {
namespace {

constexpr size_t kMaxShortColumns = 256;

// For each column, a bit for each row that holds the same token. Comparing everything beats hashing at this size.
void compare_all(Tokens rows, Tokens columns, int64_t* matches) {
  constexpr int kVectors = 4, kStep = kLanes<int64_t>;
  using Bits = Vec<uint64_t>;
  for (int64_t first = 0, count = columns.size(); first < count; first += kVectors * kStep) {
    Vec<int64_t> tokens[kVectors];
    Bits found[kVectors] = {};
    unroll<kVectors>([&](auto v) PGN_INLINE_LAMBDA {
      const int64_t start = std::min(count, first + v * kStep);
      tokens[v] = load(columns.data() + start, count - start);
    });
    Bits bit = splat(uint64_t{1});
    for (const int64_t token : rows) {
      unroll<kVectors>([&](auto v) PGN_INLINE_LAMBDA { found[v] = tokens[v] == token ? found[v] | bit : found[v]; });
      bit += bit;
    }
    unroll<kVectors>([&](auto v) PGN_INLINE_LAMBDA { store(matches + first + v * kStep, Vec<int64_t>(found[v])); });
  }
}

int short_hits(Tokens rows, Tokens columns, Metric metric) {
  alignas(64) int64_t storage[kMaxShortColumns];
  compare_all(rows, columns, storage);
  const std::span matches(reinterpret_cast<const uint64_t*>(storage), columns.size());
  uint64_t unused = kAllBits;
  if (metric.kind == Metric::distinct_tokens) {
    for (const uint64_t equal : matches) unused &= ~(equal & -equal);
  } else if (metric.kind == Metric::ngrams) {
    // Each n-gram uses up the first equal one that is left, which clips the counts.
    for (size_t column = 0; column + metric.n <= matches.size(); ++column) {
      uint64_t equal = matches[column];
      for (int offset = 1; offset < metric.n; ++offset) equal &= matches[column + offset] >> offset;
      equal &= unused;
      unused ^= equal & -equal;
    }
  } else {
    for (const uint64_t equal : matches) {
      unsigned carry = 0;
      unused = advance_lcs(unused, equal, carry);
    }
  }
  return std::popcount(~unused);
}

int long_ngram_hits(Tokens shorter, Tokens longer, Metric metric, RougeScratch& scratch) {
  scratch.numbers.assign(shorter, longer, metric.n);
  auto& unused = scratch.counts;
  unused.assign(scratch.numbers.limit(), 0);
  const bool counts_repeats = metric.kind == Metric::ngrams;
  for (const int number : scratch.numbers.known) unused[number] = counts_repeats ? unused[number] + 1 : 1;
  int hits = 0;
  for (const int number : scratch.numbers.other) hits += unused[number]-- > 0;
  return hits;
}

}  // namespace

template <>
int count_hits<kIsa>(const Text& target, const Text& prediction, Metric metric, RougeScratch& scratch) {
  Tokens shorter = target.tokens, longer = prediction.tokens;
  if (shorter.size() > longer.size()) std::swap(shorter, longer);
  if (int64_t(shorter.size()) < metric.n) return 0;
  if (metric.kind == Metric::summary_lcs) {
    if (target.sentence_lengths.size() > 1 || prediction.sentence_lengths.size() > 1)
      return summary_lcs(target, prediction, scratch);
    metric.kind = Metric::lcs;
  }
  if (shorter.size() <= kWordBits && longer.size() <= kMaxShortColumns) return short_hits(shorter, longer, metric);
  if (metric.kind == Metric::lcs) return long_lcs(shorter, longer, scratch);
  return long_ngram_hits(shorter, longer, metric, scratch);
}

}  // namespace pgn

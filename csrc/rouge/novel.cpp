// Keeps each text whose ROUGE-L F1 with every text kept so far is at most a threshold. For lengths m and n,
//   F1 = 2 LCS / (m + n)  and  LCS <= overlap = the sum over tokens of min(count in one, count in the other),
// so only a pair whose overlap is above threshold * (m + n) / 2 needs its LCS. An index gives all of a text's overlaps.
#include <numeric>

#include "common/parallel.h"
#include "common/simd.h"
#include "rouge/rouge.h"

namespace pgn {

template <>
int count_hits<kIsa>(const Text&, const Text&, Metric, RougeScratch&);

namespace {

// Numbers the k-th copy of a token in a text as a term of its own, so that an overlap is a count of common terms.
// Texts are counted with the pool's first. Term 0 stands for those that only the pool has.
class Terms {
 public:
  Terms(Texts texts, Texts pool) : texts_(texts), pool_(pool) {
    numbers_.assign(all_tokens(texts), pool.empty() ? Tokens{} : all_tokens(pool), 1);
    // A token's first copy has the token's number, and each copy leads to the next.
    std::vector<int> next(numbers_.limit(), 0), latest(next.size(), 0), tokens;
    const auto number_copies = [&](int64_t index, bool may_add) {
      const std::span<int> terms = (*this)[index];
      tokens.assign(terms.begin(), terms.end());
      for (int& term : terms) {
        int& last = latest[term];
        if (last && !next[last] && may_add) next[last] = next.size(), next.push_back(0);
        if (last) term = next[last];
        if (term) last = term;
      }
      for (const int token : tokens) latest[token] = 0;
    };
    for (int64_t index = pool.size(); index < size(); ++index) number_copies(index, /*may_add=*/true);
    for (size_t index = 0; index < pool.size(); ++index) number_copies(index, /*may_add=*/false);

    frequencies.assign(next.size(), 0);
    for (const std::span<int> side : {numbers_.known, numbers_.other})
      for (const int term : side) ++frequencies[term];
  }

  int64_t size() const { return pool_.size() + texts_.size(); }
  const Text& text(size_t index) const { return index < pool_.size() ? pool_[index] : texts_[index - pool_.size()]; }

  std::span<int> operator[](size_t index) const {
    if (index < pool_.size()) return part_of(numbers_.other, pool_, index, text(index).length());
    return part_of(numbers_.known, texts_, index - pool_.size(), text(index).length());
  }

  std::vector<int> frequencies;  // how many texts hold each term

 private:
  Texts texts_, pool_;
  GramNumbers numbers_;
};

// The texts kept so far. A rare term lists the texts that hold it. A common one has a row with a bit for every
// text, which is added a vector at a time. Rows share a plane of Counts, a bit of each to a row, so that they all stay
// in cache. Count must hold the length of any text.
template <class Count>
class KeptTexts {
 public:
  static constexpr int kWidth = kLanes<Count>, kRowsAPlane = 8 * sizeof(Count);

  struct Row {
    Count* plane;
    Count bit;
  };

  struct Scratch {
    std::vector<Count> overlaps;  // zeros between searches
    std::vector<Row> rows;
    RougeScratch lcs;
  };

  KeptTexts(const Terms& terms, double threshold)
      : terms_(terms),
        threshold_(threshold),
        capacity_(round_up(terms.size(), kWidth)),
        entries_(terms.frequencies.size()),
        shares_(capacity_, 0) {
    int rows = 0, postings = 0;
    for (size_t term = 1; term < entries_.size(); ++term) {
      const int frequency = terms.frequencies[term];
      // A row costs about as much for each vector as a list does for each text.
      if (frequency > 1 && int64_t{frequency} * kWidth > capacity_) entries_[term].row = rows++;
      else entries_[term].start = entries_[term].end = postings, postings += frequency;
    }
    planes_ = Buffer<Count>(ceil_div(rows, kRowsAPlane) * capacity_, 0);
    postings_ = Buffer<int>(postings);
  }

  int64_t size() const { return kept_.size(); }
  Scratch make_scratch() const { return {std::vector<Count>(capacity_, 0), {}, {}}; }

  void add(int64_t index) {
    for (const int term : terms_[index]) {
      Entry& entry = entries_[term];
      if (entry.row != kNoRow) row(entry).plane[size()] |= row(entry).bit;
      else if (term) postings_[entry.end++] = size();
    }
    shares_[size()] = share(terms_.text(index));
    kept_.push_back(terms_.text(index));
  }

  // Whether a text is above the threshold with one of those that were kept from position `first` on.
  bool has_match(int64_t index, int64_t first, Scratch& scratch) const {
    const Text& text = terms_.text(index);
    Count* overlaps = scratch.overlaps.data();
    scratch.rows.clear();
    for (const int term : terms_[index]) {
      const Entry entry = entries_[term];
      if (entry.row != kNoRow) scratch.rows.push_back(row(entry));
      const int *start = postings_.data() + entry.start, *posting = postings_.data() + entry.end;
      while (posting != start && *--posting >= first) ++overlaps[*posting];
    }

    const Count own_share = share(text);
    const std::span<const Row> rows = scratch.rows;
    const int64_t begin = first / kWidth * kWidth, end = size();
    const Count* shares = shares_.data();
    for (int64_t at = begin; at < end; at += kWidth) {
      Vec<Count> overlap = load(overlaps + at);
      store(overlaps + at, Vec<Count>{});
      for (const Row& row : rows) overlap = (load(row.plane + at) & row.bit) != 0 ? overlap + 1 : overlap;
      // A bit for each byte of the lanes that pass. Lanes past the end have no overlap.
      uint64_t passing = bits(Vec<int8_t>(overlap > load(shares + at) + own_share));
      if (!passing) [[likely]]
        continue;
      Count found[kWidth];
      store(found, overlap);
      while (passing) {
        const int lane = std::countr_zero(passing) / sizeof(Count);
        passing ^= ((uint64_t{1} << sizeof(Count)) - 1) << lane * sizeof(Count);
        const Text& other = kept_[at + lane];
        if (at + lane < first || !is_above(found[lane], text, other)) continue;
        if (!is_above(count_hits<kIsa>(other, text, {Metric::lcs}, scratch.lcs), text, other)) continue;
        std::fill(overlaps + at, overlaps + end, 0);
        return true;
      }
    }
    return false;
  }

 private:
  static constexpr int kNoRow = -1;
  struct Entry {
    int row = kNoRow, start = 0, end = 0;
  };

  Row row(Entry entry) const {
    return {&planes_[entry.row / kRowsAPlane * capacity_], Count(Count{1} << entry.row % kRowsAPlane)};
  }

  // A text's part of the bound on the overlap. It errs low, as an F1 that equals the threshold may round above it.
  Count share(const Text& text) const { return Count(threshold_ * (1 - 1e-12) * text.length() / 2); }

  // By the very number that the scorer gives.
  bool is_above(int hits, const Text& one, const Text& other) const {
    double score[3];
    write_result(score, 0, hits, one.length(), other.length());
    return score[2] > threshold_;
  }

  const Terms& terms_;
  double threshold_;
  int64_t capacity_;
  std::vector<Entry> entries_;
  std::vector<Text> kept_;
  Buffer<Count> shares_, planes_;
  Buffer<int> postings_;
};

// Threads compare a batch with what was kept before it. The survivors then meet one another, in order.
template <class Count>
std::vector<int64_t> filter(const Terms& terms, int64_t pooled, double threshold, void (*check_interrupt)()) {
  constexpr int64_t kBatch = 512;
  KeptTexts<Count> kept(terms, threshold);
  for (int64_t index = 0; index < pooled; ++index) kept.add(index);
  std::vector<int64_t> indices;
  auto scratch = kept.make_scratch();
  for (int64_t first = pooled; first < terms.size(); first += kBatch) {
    const int64_t count = std::min(kBatch, terms.size() - first), earlier = kept.size();
    bool is_dropped[kBatch];
    parallel_for(count, earlier / 2, [&](int64_t begin, int64_t end) {
      auto own = kept.make_scratch();
      for (int64_t item = begin; item < end; ++item) is_dropped[item] = earlier && kept.has_match(first + item, 0, own);
    });
    for (int64_t item = 0; item < count; ++item) {
      if (is_dropped[item] || kept.has_match(first + item, earlier, scratch)) continue;
      kept.add(first + item);
      indices.push_back(first + item - pooled);
    }
    check_interrupt();
  }
  return indices;
}

}  // namespace

template <>
std::vector<int64_t> keep_novel<kIsa>(Texts texts, Texts pool, double threshold, void (*check_interrupt)()) {
  require(threshold >= 0 && threshold <= 1);
  if (texts.empty()) return {};
  const Terms terms(texts, pool);
  int longest = 0;
  for (int64_t index = 0; index < terms.size(); ++index) longest = std::max(longest, terms.text(index).length());
  const auto run = longest <= UINT8_MAX ? filter<uint8_t> : longest <= UINT16_MAX ? filter<uint16_t> : filter<uint32_t>;
  return run(terms, pool.size(), threshold, check_interrupt);
}

}  // namespace pgn

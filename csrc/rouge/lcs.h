// Longest common subsequences of long texts. The table is swept in strips of rows, so it is never stored.
#pragma once

#include <stdexcept>

#include "common/parallel.h"
#include "rouge/rouge.h"
#include "common/simd.h"

namespace pgn {
inline namespace PGN_ISA {

constexpr int kWordBits = 64;
constexpr uint64_t kAllBits = ~uint64_t{0};

inline void check_lcs_size(int64_t rows, int64_t columns, int64_t limit, const char* what) {
  if (rows * columns <= limit) return;
  throw std::invalid_argument(std::string(what) + " of " + std::to_string(rows) + " and " + std::to_string(columns) +
                              " tokens are too long for a longest common subsequence: their product may be at most " +
                              std::to_string(limit));
}

// While it lives, `matches[number * Words + word]` has a bit for each row of the strip that holds this number.
template <int Words>
class Strip {
 public:
  static constexpr size_t kRows = Words * kWordBits;

  Strip(std::span<const int> rows, size_t index, uint64_t* matches)
      : rows_(rows.subspan(index * kRows, std::min(kRows, rows.size() - index * kRows))), matches_(matches) {
    for (size_t row = 0; row < rows_.size(); ++row)
      matches_[size_t(rows_[row]) * Words + row / kWordBits] |= uint64_t{1} << row % kWordBits;
  }
  ~Strip() {
    for (const int number : rows_) std::fill_n(matches_ + size_t(number) * Words, Words, 0);
  }
  const uint64_t* operator[](int number) const { return matches_ + size_t(number) * Words; }

 private:
  std::span<const int> rows_;
  uint64_t* matches_;
};

template <int Words>
int sweep_strips(std::span<const int> rows, std::span<const int> columns, RougeScratch& scratch) {
  scratch.matches.assign(scratch.numbers.limit() * Words, 0);
  scratch.counts.assign(columns.size(), 0);
  int* carries = scratch.counts.data();
  int length = 0;
  for (int64_t index = 0; index < ceil_div(rows.size(), Strip<Words>::kRows); ++index) {
    const Strip<Words> strip(rows, index, scratch.matches.data());
    uint64_t flat[Words];
    std::fill_n(flat, Words, kAllBits);
    for (size_t column = 0; column < columns.size(); ++column) {
      const uint64_t* matches = strip[columns[column]];
      unsigned carry = carries[column];
      unroll<Words>([&](auto word) PGN_INLINE_LAMBDA { flat[word] = advance_lcs(flat[word], matches[word], carry); });
      carries[column] = carry;
    }
    for (const uint64_t word : flat) length += std::popcount(~word);
  }
  return length;
}

// Moves the numbers that pass to the front, without branches.
template <class Test>
std::span<int> keep_if(std::span<int> numbers, Test passes) {
  size_t kept = 0;
  for (const int number : numbers) {
    numbers[kept] = number;
    kept += passes(number);
  }
  return numbers.first(kept);
}

inline int long_lcs(Tokens shorter, Tokens longer, RougeScratch& scratch) {
  check_lcs_size(shorter.size(), longer.size(), kMaxLcsCells, "texts");
  // Equal ends are in some longest subsequence, and a token that one side lacks is in none.
  const size_t head = std::mismatch(shorter.begin(), shorter.end(), longer.begin()).first - shorter.begin();
  const size_t tail = std::mismatch(shorter.rbegin(), shorter.rend() - head, longer.rbegin()).first - shorter.rbegin();
  const auto middle = [&](Tokens tokens) { return tokens.subspan(head, tokens.size() - head - tail); };
  scratch.numbers.assign(middle(shorter), middle(longer), 1);
  const auto columns = keep_if(scratch.numbers.other, [](int number) { return number != 0; });
  scratch.counts.assign(scratch.numbers.limit(), 0);
  for (const int number : columns) scratch.counts[number] = 1;
  const auto rows = keep_if(scratch.numbers.known, [&](int number) { return scratch.counts[number]; });

  int length = 0;
  with_constant<4>(ceil_div(rows.size(), kWordBits),
                   [&](auto words) { length = sweep_strips<words>(rows, columns, scratch); });
  return int(head + tail) + length;
}

// Finds, for ROUGE-Lsum, the rows of a target sentence that lie on its subsequence with any predicted sentence.
// There may be many longest ones, and the score depends on the choice: walking back from the end, rouge-score takes
// a match if it can, and else drops the target's token unless that would shorten the subsequence.
class SubsequenceUnion {
 public:
  SubsequenceUnion(std::span<const int> columns, std::span<const int> lengths, RougeScratch& scratch)
      : columns_(columns), lengths_(lengths), carry_words_(ceil_div(columns.size(), kWordBits)), scratch_(scratch) {
    scratch.matches.assign(scratch.numbers.limit(), 0);
    scratch.columns.resize(columns.size());
  }

  template <class Visit>
  void visit(std::span<const int> rows, Visit&& visit_number) {
    const int64_t strips = ceil_div(rows.size(), kWordBits);
    if (strips > 1) scratch_.carries.assign((strips + 1) * carry_words_, 0);
    // Only the carries between strips are kept. The walk back sweeps each strip again.
    for (int64_t index = 0; index + 1 < strips; ++index) sweep<true>({rows, size_t(index), matches()}, index);
    columns_left_.assign(lengths_.begin(), lengths_.end());
    for (int64_t index = strips - 1; index >= 0; --index) {
      const Strip<1> strip(rows, index, matches());
      strips > 1 ? sweep<true>(strip, index) : sweep<false>(strip, index);
      for (uint64_t taken = walk_back(strip); taken; taken &= taken - 1)
        visit_number(rows[index * kWordBits + __builtin_ctzll(taken)]);
    }
  }

 private:
  uint64_t* matches() { return scratch_.matches.data(); }

  // Records for each column the rows where the walk back would leave it.
  template <bool Carries>
  void sweep(const Strip<1>& strip, int64_t index) {
    uint64_t* exits = scratch_.columns.data();
    uint64_t* carries = Carries ? &scratch_.carries[index * carry_words_] : nullptr;
    size_t column = 0;
    for (const int length : lengths_) {
      uint64_t flat = kAllBits;
      for (const size_t end = column + length; column < end; ++column) {
        const uint64_t matches = *strip[columns_[column]];
        unsigned carry = Carries ? carries[column / kWordBits] >> column % kWordBits & 1 : 0;
        flat = advance_lcs(flat, matches, carry);
        if (Carries) carries[carry_words_ + column / kWordBits] |= uint64_t{carry} << column % kWordBits;
        exits[column] = matches | ~flat;
      }
    }
  }

  uint64_t walk_back(const Strip<1>& strip) {
    const uint64_t* exits = scratch_.columns.data();
    uint64_t taken = 0;
    size_t first = 0;
    for (size_t sentence = 0; sentence < lengths_.size(); first += lengths_[sentence++]) {
      int left = columns_left_[sentence];
      for (uint64_t rows = kAllBits; left && (exits[first + left - 1] & rows); --left) {
        const size_t column = first + left - 1;
        rows = kAllBits >> __builtin_clzll(exits[column] & rows);
        const uint64_t match = *strip[columns_[column]] & (rows ^ rows >> 1);
        taken |= match;
        rows ^= match;
      }
      columns_left_[sentence] = left;
    }
    return taken;
  }

  std::span<const int> columns_, lengths_;
  int64_t carry_words_;
  RougeScratch& scratch_;
  std::vector<int> columns_left_;
};

inline int summary_lcs(const Text& target, const Text& prediction, RougeScratch& scratch) {
  // A lower limit, as each sentence sweeps the prediction however short it is. It keeps the carries within 128 MiB.
  check_lcs_size(target.length(), prediction.length(), kMaxLcsCells / 16, "texts of several sentences");
  scratch.numbers.assign(target.tokens, prediction.tokens, 1);
  auto& unused = scratch.counts;
  unused.assign(scratch.numbers.limit(), 0);
  for (const int number : scratch.numbers.other) ++unused[number];

  SubsequenceUnion subsequences(scratch.numbers.other, prediction.sentence_lengths, scratch);
  int hits = 0, first = 0;
  for (const int length : target.sentence_lengths) {
    subsequences.visit(scratch.numbers.known.subspan(first, length), [&](int number) { hits += unused[number]-- > 0; });
    first += length;
  }
  return hits;
}

}  // namespace PGN_ISA
}  // namespace pgn

// Gives equal things equal small numbers, exactly: pairs of integers, and through them n-grams and words.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rouge_scalar.h"

namespace pgn {

using Tokens = std::span<const int64_t>;

// Numbers count from 1, in order of arrival.
class PairTable {
 public:
  struct Pair {
    int64_t first, second;
    bool operator==(const Pair&) const = default;
  };

  int size() const { return size_; }
  const Pair& operator[](int number) const { return pairs_[number]; }

  void reset(size_t expected) {
    size_ = 0;
    make_room(std::clamp<size_t>(expected, 16, 1 << 14));
  }

  // 0 if the pair is absent. The table must have been reset or added to.
  int find(Pair pair) { return slot(pair); }

  int add(Pair pair) {
    if (size_ == room_) [[unlikely]] grow();
    int& number = slot(pair);
    if (!number) pairs_[number = ++size_] = pair;
    return number;
  }

 private:
  static constexpr int kSlotsPerPair = 4;  // a collision costs a mispredicted branch

  int& slot(Pair pair) {
    size_t index = hash_token(uint64_t(pair.first) * 0xbf58476d1ce4e5b9, pair.second) >> shift_;
    while (slots_[index] && pairs_[slots_[index]] != pair) index = (index + 1) & (slots_.size() - 1);
    return slots_[index];
  }

  void make_room(size_t pairs) {
    room_ = std::bit_ceil(pairs);
    slots_.assign(room_ * kSlotsPerPair, 0);
    shift_ = 64 - std::countr_zero(slots_.size());
    if (int64_t(pairs_.size()) <= room_) pairs_.resize(room_ + 1);
  }

  [[gnu::noinline]] void grow() {
    make_room(std::max<size_t>(2 * room_, 16));
    for (int number = 1; number <= size_; ++number) slot(pairs_[number]) = number;
  }

  std::vector<int> slots_;
  std::vector<Pair> pairs_;
  int64_t size_ = 0, room_ = 0, shift_ = 0;
};

// A number for the n-gram at each position of two texts. Those of `other` that `known` lacks get 0.
class GramNumbers {
 public:
  std::span<int> known, other;

  // One more than the highest number.
  size_t limit() const { return table_.size() + 1; }

  // An n-gram is a pair of shorter ones that may overlap, so this takes log n passes.
  void assign(Tokens known_tokens, Tokens other_tokens, int64_t n) {
    if (storage_.size() < known_tokens.size() + other_tokens.size())
      storage_.resize(known_tokens.size() + other_tokens.size());
    join(known_tokens, other_tokens, n > 1, known_tokens.size());
    for (int64_t done = 2; done < n && !known.empty(); done *= 2)
      join(known, other, std::min(done, n - done), known_tokens.size());
  }

 private:
  template <class Part>
  void join(std::span<Part> known_parts, std::span<Part> other_parts, size_t gap, size_t other_offset) {
    known = {storage_.data(), known_parts.size() - std::min(gap, known_parts.size())};
    other = {storage_.data() + other_offset, other_parts.size() - std::min(gap, other_parts.size())};
    table_.reset(known.size());
    for (size_t i = 0; i < known.size(); ++i) known[i] = table_.add({known_parts[i], known_parts[i + gap]});
    for (size_t i = 0; i < other.size(); ++i) other[i] = table_.find({other_parts[i], other_parts[i + gap]});
  }

  PairTable table_;
  std::vector<int> storage_;
};

// A word of up to 8 bytes is its own token. A longer one is the pair of all but its last chunk of 8, and that
// chunk. Such a token's first byte is zero, which no word's is.
class Vocabulary {
 public:
  static constexpr size_t kChunk = 8;
  static_assert(std::endian::native == std::endian::little);

  int size() const { return long_words_.size(); }
  void reset(size_t expected) { long_words_.reset(expected); }

  // Both read whole chunks, so kChunk - 1 bytes past the word must be readable.
  static int64_t first_chunk(const char* word, size_t length) {
    uint64_t chunk;
    std::memcpy(&chunk, word, kChunk);
    return chunk & ~uint64_t{0} >> 8 * (kChunk - std::min(length, kChunk));
  }
  int64_t token(const char* word, size_t length) {
    int64_t token = first_chunk(word, length);
    for (size_t done = kChunk; done < length; done += kChunk)
      token = int64_t(long_words_.add({token, first_chunk(word + done, length - done)})) << 8;
    return token;
  }

  int64_t token(std::string word) {
    const size_t length = word.size();
    return token(word.append(kChunk, '\0').data(), length);
  }

  std::string spelling(int64_t token) const {
    std::vector<int64_t> chunks;
    for (; !(token & 0xff); token = long_words_[token >> 8].first) chunks.push_back(long_words_[token >> 8].second);
    chunks.push_back(token);
    std::reverse(chunks.begin(), chunks.end());
    const char* word = reinterpret_cast<const char*>(chunks.data());
    return {word, strnlen(word, chunks.size() * kChunk)};
  }

 private:
  PairTable long_words_;
};

}  // namespace pgn

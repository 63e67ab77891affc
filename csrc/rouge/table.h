// Gives equal things equal small numbers, exactly: pairs of integers, and through them n-grams and words.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rouge/scalar.h"

namespace pgn {

using Tokens = std::span<const int64_t>;

// Folds a token into a hash, whose high bits are the good ones. Hashes only choose where a search starts.
inline uint64_t hash_token(uint64_t hash, int64_t token) {
  const uint64_t mixed = (hash ^ uint64_t(token)) * 0x9e3779b97f4a7c15;
  return (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
}

// Numbers count from 1, in order of arrival.
class PairTable {
 public:
  struct Pair {
    int64_t first, second;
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
    if (size_ == room_) [[unlikely]]
      grow();
    int& number = slot(pair);
    const int is_new = !number;
    size_ += is_new;
    number |= size_ & -is_new;
    pairs_[number] = pair;
    return number;
  }

 private:
  static constexpr int kSlotsPerPair = 4;

  // Whether a pair is present cannot be predicted, so only a collision takes a branch, here and in add.
  int& slot(Pair pair) {
    size_t index = hash_token(uint64_t(pair.first) * 0xbf58476d1ce4e5b9, pair.second) >> shift_;
    for (;; index = (index + 1) & (slots_.size() - 1)) {
      int& number = slots_[index];
      const uint64_t difference = (pairs_[number].first ^ pair.first) | (pairs_[number].second ^ pair.second);
      if (!std::min<uint64_t>(difference, number)) [[likely]]
        return number;
    }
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

  void assign(Tokens known_tokens, Tokens other_tokens, int64_t n) {
    const size_t known_count = Metric{Metric::ngrams, n}.units(known_tokens.size());
    const size_t other_count = Metric{Metric::ngrams, n}.units(other_tokens.size());
    if (storage_.size() < known_count + other_count) storage_.resize(known_count + other_count);
    known = std::span(storage_).first(known_count);
    other = std::span(storage_).subspan(known_count, other_count);
    table_.reset(known_count);
    if (n > 2) {
      if (first_seen_.size() <= known_count) first_seen_.resize(known_count + 1);
      number_by_hash<true>(known_tokens, known_tokens, n, known);
      number_by_hash<false>(known_tokens, other_tokens, n, other);
    } else {
      for (size_t i = 0; i < known_count; ++i) known[i] = table_.add({known_tokens[i], known_tokens[i + n - 1]});
      for (size_t i = 0; i < other_count; ++i) other[i] = table_.find({other_tokens[i], other_tokens[i + n - 1]});
    }
  }

 private:
  // The pair is a rolling hash, and how many different n-grams had that hash before this one.
  template <bool Add>
  void number_by_hash(Tokens known_tokens, Tokens tokens, int64_t n, std::span<int> numbers) {
    constexpr uint64_t kBase = 0x94d049bb133111eb;
    if (numbers.empty()) return;
    uint64_t hash = 0, oldest_weight = 1;
    for (int64_t i = 0; i < n - 1; ++i, oldest_weight *= kBase) hash = hash * kBase + hash_token(0, tokens[i]);
    for (size_t i = 0; i < numbers.size(); ++i) {
      const Tokens gram = tokens.subspan(i, n);
      hash = hash * kBase + hash_token(0, gram.back());
      for (PairTable::Pair pair{int64_t(hash), 0};; ++pair.second) {
        const int size = table_.size(), number = numbers[i] = Add ? table_.add(pair) : table_.find(pair);
        if (Add && number > size) first_seen_[number] = int(i);
        else if (number && !std::equal(gram.begin(), gram.end(), &known_tokens[first_seen_[number]])) continue;
        break;
      }
      hash -= oldest_weight * hash_token(0, gram.front());
    }
  }

  PairTable table_;
  std::vector<int> storage_, first_seen_;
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

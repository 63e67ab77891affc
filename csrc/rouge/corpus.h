// Texts as tokens, and the stems of the words in them.
#pragma once

#include "rouge/porter.h"
#include "rouge/rouge.h"

namespace pgn {

// The tokens of several texts, end to end.
class Corpus {
 public:
  std::vector<int64_t> tokens;

  template <Isa isa>
  void add(std::string_view text, bool by_line, Vocabulary& vocabulary) {
    for (size_t start = 0, end; start < text.size(); start = end + 1) {
      end = by_line ? std::min(text.find('\n', start), text.size()) : text.size();
      append_words<isa>(text.substr(start, end - start), vocabulary, tokens);
      end_sentence();
    }
    end_text();
  }

  void end_sentence() {
    if (tokens.size() > size_t(kMaxRougeTokens))
      throw std::invalid_argument("the texts have more than " + std::to_string(kMaxRougeTokens) + " tokens");
    if (tokens.size() > counted_) sentence_lengths_.push_back(int(tokens.size() - counted_));
    counted_ = tokens.size();
  }
  void end_text() { ends_.push_back({tokens.size(), sentence_lengths_.size()}); }

  void reserve(size_t texts, size_t expected_tokens) {
    tokens.reserve(expected_tokens + 16);
    sentence_lengths_.reserve(texts);
    ends_.reserve(texts);
  }

  void clear() {
    tokens.clear();
    sentence_lengths_.clear();
    ends_.clear();
    counted_ = 0;
  }

  size_t size() const { return ends_.size(); }

  std::vector<Text> texts() const {
    std::vector<Text> all(size());
    for (size_t index = 0; index < all.size(); ++index) all[index] = (*this)[index];
    return all;
  }

  Text operator[](size_t index) const {
    const End start = index ? ends_[index - 1] : End{}, end = ends_[index];
    return {std::span(tokens).subspan(start.token, end.token - start.token),
            std::span(sentence_lengths_).subspan(start.sentence, end.sentence - start.sentence)};
  }

 private:
  struct End {
    size_t token, sentence;
  };
  std::vector<int> sentence_lengths_;
  std::vector<End> ends_;
  size_t counted_ = 0;
};

// The words seen so far, and their stems. One thread at a time may use it.
struct Stems {
  static constexpr int kMaxWords = 1 << 20;

  Stems() { words.reset(0); }
  bool full() const { return std::max(words.size(), vocabulary.size()) > kMaxWords; }

  void replace(std::span<int64_t> tokens) {
    for (int64_t& token : tokens) {
      const int number = words.find({token, 0});
      token = number ? stems[number] : learn(token);
    }
  }

  [[gnu::noinline]] int64_t learn(int64_t token) {
    const int64_t stemmed = vocabulary.token(porter::stem(vocabulary.spelling(token)));
    stems.push_back(stemmed);
    words.add({token, 0});
    return stemmed;
  }

  Vocabulary vocabulary;
  PairTable words;
  std::vector<int64_t> stems{0};
};

}  // namespace pgn

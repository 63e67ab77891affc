// Turns Python's texts into tokens. What needs Unicode's tables is asked of Python once, and remembered.
#pragma once

#include <forward_list>
#include <memory>

#include "bindings/core.h"
#include "rouge/porter.h"
#include "rouge/rouge.h"

namespace pgn {

// The tokens of several texts, end to end.
class Corpus {
 public:
  std::vector<int64_t> tokens;

  void add(std::string_view text, bool by_line, Vocabulary& vocabulary) {
    const auto append = PGN_FOR_THIS_CPU(append_words);
    for (size_t start = 0, end; start < text.size(); start = end + 1) {
      end = by_line ? std::min(text.find('\n', start), text.size()) : text.size();
      append(text.substr(start, end - start), vocabulary, tokens);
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

// Rewrites text beyond ASCII as UTF-8 in which every byte above 127 belongs to a word. Needs the GIL.
class Alphabet {
 public:
  enum Role : uint8_t { unknown, separator, letter, mark, word };

  // `describe(character)` gives its Role and its spelling in lower case.
  explicit Alphabet(py::object describe) : describe_(std::move(describe)) {}

  std::string rewrite(PyObject* text) {
    const size_t length = PyUnicode_GET_LENGTH(text);
    switch (PyUnicode_KIND(text)) {
      case PyUnicode_1BYTE_KIND:
        return rewrite(PyUnicode_1BYTE_DATA(text), length);
      case PyUnicode_2BYTE_KIND:
        return rewrite(PyUnicode_2BYTE_DATA(text), length);
      default:
        return rewrite(PyUnicode_4BYTE_DATA(text), length);
    }
  }

 private:
  static constexpr int kPage = 256;
  struct Character {
    char spelling[14];
    uint8_t bytes;
    Role role;
  };

  template <class Code>
  std::string rewrite(const Code* codes, size_t length) {
    constexpr size_t kRun = 16;
    std::string result;
    size_t size = 0;
    Role previous = separator;  // ASCII counts as one: as in rouge-score, no mark joins it
    for (size_t done = 0; done < length;) {
      const size_t count = std::min(kRun, length - done), most = size + kRun * sizeof(Character);
      if (result.size() < most) result.resize(std::max(2 * result.size(), most + length));
      char* bytes = result.data();
      if (count == kRun && previous != word) {
        Code run[kRun], all = 0;
        std::copy_n(codes + done, kRun, run);
        for (size_t i = 0; i < kRun; ++i) all |= run[i], bytes[size + i] = char(run[i]);
        if (all < 128) {
          size += kRun, done += kRun, previous = separator;
          continue;
        }
      }
      for (const size_t end = done + count; done < end; ++done) {
        const Character& character = look_up(codes[done]);
        Role role = character.role;
        if (role == mark && previous == separator) {
          bytes[size++] = ' ';
          continue;
        }
        bytes[size] = ' ';
        size += role == word || (previous == word && role != mark);
        std::memcpy(bytes + size, character.spelling, sizeof character.spelling);
        size += character.bytes;
        if (role != mark) previous = role;
      }
    }
    result.resize(size);
    return result;
  }

  const Character& look_up(uint32_t code) {
    auto& page = pages_[code / kPage];
    if (!page) [[unlikely]]
      page = std::make_unique<Character[]>(kPage);
    Character& character = page[code % kPage];
    if (character.role == unknown) [[unlikely]]
      character = describe(code);
    return character;
  }

  [[gnu::noinline]] Character describe(uint32_t code) const {
    if (code < 128) return {{char(code)}, 1, separator};
    const auto text = py::reinterpret_steal<py::object>(PyUnicode_FromOrdinal(code));
    const auto [role, spelling] = describe_(text).cast<std::pair<Role, std::string>>();
    Character character{{}, 0, role};
    character.bytes = uint8_t(spelling.copy(character.spelling, sizeof character.spelling));
    if (character.bytes < spelling.size()) throw std::logic_error("a character's spelling is too long");
    return character;
  }

  py::object describe_;
  std::unique_ptr<Character[]> pages_[0x110000 / kPage];
};

// Texts as bytes that append_words can split without the GIL. The objects must outlive this.
class RawTexts {
 public:
  void add(PyObject* text, const char* name, Alphabet& alphabet) {
    if (PyBytes_Check(text)) {
      const py::str decoded(py::reinterpret_borrow<py::bytes>(text));
      return keep(alphabet.rewrite(decoded.ptr()));
    }
    if (!PyUnicode_Check(text))
      throw py::type_error(std::string(name) + " must be text, got " + Py_TYPE(text)->tp_name);
    const auto length = PyUnicode_GetLength(text);  // which also readies a legacy string for the macros
    if (!PyUnicode_IS_ASCII(text)) return keep(alphabet.rewrite(text));
    views.emplace_back(static_cast<const char*>(PyUnicode_DATA(text)), length);
    bytes += length;
  }

  std::vector<std::string_view> views;
  size_t bytes = 0;

 private:
  void keep(std::string text) {
    bytes += text.size();
    views.push_back(rewritten_.emplace_front(std::move(text)));
  }
  std::forward_list<std::string> rewritten_;
};

// The words seen so far, and their stems. The GIL guards it.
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

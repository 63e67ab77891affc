// Rewrites text beyond ASCII as UTF-8 in which every byte above 127 belongs to a word, and equivalent spellings of a
// word have the same bytes: each character is decomposed and folded, and its marks are put in canonical order.
// Unicode's tables are not here. The caller is asked about each character once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace pgn {

// One thread at a time may use it, except that `describe` may give way to another.
class Alphabet {
 public:
  // A `word` is one by itself, with its marks.
  enum Role : uint8_t { separator, letter, mark, word };
  // The role, UTF-8 and canonical combining class of each code point that a character folds to. There may be none.
  using Description = std::vector<std::tuple<Role, std::string, uint8_t>>;

  explicit Alphabet(std::function<Description(uint32_t)> describe) : describe_(std::move(describe)) {}

  template <class Code>
  std::string rewrite(const Code* codes, size_t length) {
    constexpr size_t kRun = 16, kMostBytesAPart = 1 + sizeof Part::utf8;
    std::string result;
    std::vector<Part> marks;  // those that wait to be put in order
    size_t size = 0;
    Role previous = separator;
    for (size_t done = 0; done < length;) {
      const size_t count = std::min(kRun, length - done);
      const size_t most = size + (marks.size() + kRun * kMostParts) * kMostBytesAPart;
      if (result.size() < most) result.resize(std::max(2 * result.size(), most + length));
      char* bytes = result.data();
      if (count == kRun && previous != word && marks.empty()) {
        Code run[kRun], all = 0;
        std::copy_n(codes + done, kRun, run);
        for (size_t i = 0; i < kRun; ++i) all |= run[i], bytes[size + i] = char(run[i]);
        if (all < 128) {
          size += kRun, done += kRun, previous = role_of_ascii(run[kRun - 1]);
          continue;
        }
      }
      for (const size_t end = done + count; done < end; ++done) {
        for (const Part part : look_up(codes[done])) {
          if (part.role == mark && previous == separator) continue;
          if (part.combining_class) {
            marks.push_back(part);
            continue;
          }
          if (!marks.empty()) size = write_marks(marks, bytes, size);
          bytes[size] = ' ';
          size += part.role == word || (previous == word && part.role != mark);
          size = write(part, bytes, size);
          if (part.role != mark) previous = part.role;
        }
      }
    }
    result.resize(marks.empty() ? size : write_marks(marks, result.data(), size));
    return result;
  }

 private:
  static constexpr size_t kPage = 256, kCodePoints = 0x110000;
  static constexpr size_t kMostParts = 18;  // U+FDFA, a ligature of four words, has the longest decomposition

  struct alignas(8) Part {
    char utf8[4];
    uint8_t bytes, combining_class;
    Role role;
  };
  // A stretch of parts_. `first` is 0 until the character has been described.
  struct Character {
    uint32_t first, count;
  };

  static Role role_of_ascii(uint32_t code) { return (code | 0x20) - 'a' < 26 || code - '0' < 10 ? letter : separator; }

  static size_t write(const Part& part, char* bytes, size_t size) {
    std::memcpy(bytes + size, part.utf8, sizeof part.utf8);
    return size + part.bytes;
  }

  // They follow a letter, so `size` is not 0.
  static size_t write_marks(std::vector<Part>& marks, char* bytes, size_t size) {
    if (!std::ranges::is_sorted(marks, {}, &Part::combining_class))
      std::ranges::stable_sort(marks, {}, &Part::combining_class);
    // Turkish İ decomposes to I and a dot above, and its lower case is a plain i.
    const bool has_a_dot = (bytes[size - 1] | 0x20) == 'i';
    for (const Part& part : marks)
      if (!has_a_dot || std::string_view(part.utf8, part.bytes) != "\xcc\x87") size = write(part, bytes, size);
    marks.clear();
    return size;
  }

  std::span<const Part> look_up(uint32_t code) {
    auto& page = pages_[code / kPage];
    if (!page) [[unlikely]]
      page = std::make_unique<Character[]>(kPage);
    Character& character = page[code % kPage];
    if (!character.first) [[unlikely]]
      character = learn(code);
    return {parts_.data() + character.first, character.count};
  }

  [[gnu::noinline]] Character learn(uint32_t code) {
    const auto description = code < 128 ? Description{{role_of_ascii(code), {char(code)}, 0}} : describe_(code);
    if (description.size() > kMostParts) throw std::logic_error("a character folds to too many others");
    const Character character{uint32_t(parts_.size()), uint32_t(description.size())};
    for (const auto& [role, utf8, combining_class] : description) {
      Part part{{}, 0, combining_class, role};
      part.bytes = uint8_t(utf8.copy(part.utf8, sizeof part.utf8));
      parts_.push_back(part);
    }
    return character;
  }

  std::function<Description(uint32_t)> describe_;
  std::unique_ptr<Character[]> pages_[kCodePoints / kPage];
  std::vector<Part> parts_{Part{}};
};

}  // namespace pgn

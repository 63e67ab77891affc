// Splits text into words, 64 bytes at a time.
#include "rouge/rouge.h"
#include "common/simd.h"

namespace pgn {
namespace {

constexpr int kWindow = 64;

// Writes the window in lower case, and returns a bit for each byte of a word.
PGN_INLINE uint64_t read_window(std::string_view text, char* lowered) {
  constexpr int kBytes = kLanes<uint8_t>;
  const auto* from = reinterpret_cast<const uint8_t*>(text.data());
  uint64_t in_word = 0;
  for (int done = 0; done < kWindow && size_t(done) < text.size(); done += kBytes) {
    const Vec<uint8_t> bytes = load(from + done, text.size() - done, uint8_t{0});
    const auto letter = Vec<uint8_t>((bytes | 0x20) - 'a') < 26, digit = Vec<uint8_t>(bytes - '0') < 10;
    store(reinterpret_cast<uint8_t*>(lowered) + done, letter ? bytes | 0x20 : bytes);
    in_word |= bits(letter | digit | (bytes > 127)) << done;
  }
  return in_word;
}

// Takes a word that fills at least a window off the front of `text`.
std::string take_giant_word(std::string_view& text) {
  std::string word;
  for (int length = kWindow; length == kWindow; text.remove_prefix(length)) {
    char lowered[kWindow];
    length = std::countr_one(read_window(text, lowered));
    word.append(lowered, length);
  }
  return word;
}

}  // namespace

template <>
void append_words<kIsa>(std::string_view text, Vocabulary& vocabulary, std::vector<int64_t>& tokens) {
  alignas(kWindow) char lowered[kWindow + Vocabulary::kChunk] = {};
  int64_t found[kWindow / 2];
  while (!text.empty()) {
    uint64_t in_word = read_window(text, lowered);
    // A word that touches the window's end may go on, and so starts the next window.
    const int used = kWindow - std::countl_one(in_word);
    if (!used) [[unlikely]] {
      tokens.push_back(vocabulary.token(take_giant_word(text)));
      continue;
    }
    in_word &= ~uint64_t{0} >> (kWindow - used);

    const uint64_t starts = in_word & ~(in_word << 1);
    int count = 0;
    for (uint64_t left = starts, ends = ~in_word & in_word << 1; left; left &= left - 1, ends &= ends - 1) {
      const int start = __builtin_ctzll(left);
      found[count++] = Vocabulary::first_chunk(lowered + start, __builtin_ctzll(ends) - start);
    }
    // Words of more than a chunk get a loop of their own, which spares the first an unpredictable branch.
    uint64_t runs = in_word & in_word >> 1;
    runs &= runs >> 2;
    runs &= runs >> 4;
    for (uint64_t left = starts & runs & in_word >> 8; left; left &= left - 1) {
      const int start = __builtin_ctzll(left), index = std::popcount(starts & ~(~uint64_t{0} << start));
      found[index] = vocabulary.token(lowered + start, std::countr_one(in_word >> start));
    }
    tokens.insert(tokens.end(), found, found + count);
    text.remove_prefix(std::min<size_t>(used, text.size()));
  }
}

}  // namespace pgn

// Porter's stemmer (1980) with the departures that NLTK makes by default, which are what rouge-score uses.
// NLTK itself serves only as the tests' oracle: importing it takes longer than scoring a whole test set.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

namespace pgn::porter {

struct Rule {
  std::string_view from, to = "";
};

constexpr Rule kIrregular[] = {{"skies", "sky"},       {"dying", "die"},       {"lying", "lie"},
                               {"tying", "tie"},       {"news", "news"},       {"howe", "howe"},
                               {"inning", "inning"},   {"innings", "inning"},  {"outing", "outing"},
                               {"outings", "outing"},  {"canning", "canning"}, {"cannings", "canning"},
                               {"proceed", "proceed"}, {"exceed", "exceed"},   {"succeed", "succeed"}};
// In each list, only the first ending that matches is tried.
constexpr Rule kPlurals[] = {{"sses", "ss"}, {"ies", "i"}, {"ss", "ss"}, {"s"}};
constexpr Rule kDoubleSuffixes[] = {{"ational", "ate"}, {"tional", "tion"}, {"enci", "ence"},   {"anci", "ance"},
                                    {"izer", "ize"},    {"bli", "ble"},     {"entli", "ent"},   {"eli", "e"},
                                    {"ousli", "ous"},   {"ization", "ize"}, {"ation", "ate"},   {"ator", "ate"},
                                    {"alism", "al"},    {"iveness", "ive"}, {"fulness", "ful"}, {"ousness", "ous"},
                                    {"aliti", "al"},    {"iviti", "ive"},   {"biliti", "ble"},  {"fulli", "ful"}};
constexpr Rule kLightSuffixes[] = {{"icate", "ic"}, {"ative"}, {"alize", "al"}, {"iciti", "ic"},
                                   {"ical", "ic"},  {"ful"},   {"ness"}};
constexpr Rule kLastSuffixes[] = {{"al"},   {"ance"}, {"ence"},  {"er"},   {"ic"},  {"able"},
                                  {"ible"}, {"ant"},  {"ement"}, {"ment"}, {"ent"}, {"ou"},
                                  {"ism"},  {"ate"},  {"iti"},   {"ous"},  {"ive"}, {"ize"}};

// A word's pattern of consonants and vowels.
struct Shape {
  int measure = 0;  // how often a consonant follows a vowel
  bool has_vowel = false, ends_in_consonant = false;
  bool ends_short = false;  // as "hop" and "at" do

  explicit Shape(std::string_view word) {
    unsigned consonants = 0;  // a bit for each letter, the latest lowest
    for (const char letter : word) {
      const bool vowel = letter == 'y' ? consonants & 1 : std::string_view("aeiou").find(letter) != word.npos;
      measure += !vowel && has_vowel && !(consonants & 1);
      has_vowel |= vowel;
      consonants = consonants << 1 | !vowel;
    }
    ends_in_consonant = consonants & 1;
    if (word.size() == 2) ends_short = consonants == 0b01;
    else ends_short = (consonants & 0b111) == 0b101 && std::string_view("wxy").find(word.back()) == word.npos;
  }
};

inline Shape shape_without(std::string_view word, size_t letters) {
  return Shape(word.substr(0, word.size() - letters));
}

// Returns whether an ending matched. It is replaced if what stands before it has at least this measure.
inline bool replace_ending(std::string& word, std::span<const Rule> rules, int measure) {
  for (const auto& [from, to] : rules) {
    if (word.back() != from.back() || !word.ends_with(from)) continue;
    if (shape_without(word, from.size()).measure >= measure) word.replace(word.size() - from.size(), from.size(), to);
    return true;
  }
  return false;
}

inline bool replace_ending(std::string& word, Rule rule, int measure) {
  return replace_ending(word, std::span(&rule, 1), measure);
}

inline void remove_inflection(std::string& word) {
  if (word.size() == 4 && word.ends_with("ies")) word.pop_back();
  else replace_ending(word, kPlurals, 0);

  if (replace_ending(word, {"ied", word.size() == 4 ? "ie" : "i"}, 0) || replace_ending(word, {"eed", "ee"}, 1)) return;
  const size_t ending = word.ends_with("ed") ? 2 : word.ends_with("ing") ? 3 : 0;
  const Shape rest = shape_without(word, ending);
  if (!ending || !rest.has_vowel) return;
  word.resize(word.size() - ending);
  if (word.ends_with("at") || word.ends_with("bl") || word.ends_with("iz")) {
    word += 'e';
  } else if (rest.ends_in_consonant && word.back() == word[word.size() - 2]) {
    if (word.back() != 'l' && word.back() != 's' && word.back() != 'z') word.pop_back();
  } else if (rest.measure == 1 && rest.ends_short) {
    word += 'e';
  }
}

// Takes lower case. As in rouge-score, words of up to three letters stay, and so do words beyond ASCII.
inline std::string stem(std::string word) {
  if (word.size() <= 3 || std::ranges::any_of(word, [](unsigned char byte) { return byte > 127; })) return word;
  for (const auto& [form, stem] : kIrregular)
    if (word == form) return std::string(stem);

  remove_inflection(word);
  if (word.size() > 2 && word.back() == 'y' && shape_without(word, 1).ends_in_consonant) word.back() = 'i';

  replace_ending(word, {"alli", "al"}, 1);
  if (word.ends_with("logi")) replace_ending(word, {"ogi", "og"}, 1);
  else replace_ending(word, kDoubleSuffixes, 1);
  replace_ending(word, kLightSuffixes, 1);
  if (word.ends_with("sion") || word.ends_with("tion")) replace_ending(word, {"ion"}, 2);
  else replace_ending(word, kLastSuffixes, 2);

  if (word.back() == 'e') replace_ending(word, {"e"}, shape_without(word, 1).ends_short ? 2 : 1);
  if (word.ends_with("ll")) replace_ending(word, {"l"}, 2);
  return word;
}

}  // namespace pgn::porter

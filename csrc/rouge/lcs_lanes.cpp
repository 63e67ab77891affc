// ROUGE-L of every target with every prediction. Each lane of a vector holds one prediction, a bit for each token,
// and each token t of a target advances them all (Hyyrö, 2004):
//   flat = (flat + (flat & matches[t])) | (flat & ~matches[t]),  from all ones;  LCS = the zeros in flat
// Predictions of similar length form a panel, whose table of matches is built once for a block of targets.
#include <numeric>

#include "common/parallel.h"
#include "common/simd.h"
#include "rouge/rouge.h"

namespace pgn {

template <>
int count_hits<kIsa>(const Text&, const Text&, Metric, RougeScratch&);

namespace {

using Bits = Vec<uint32_t>;
using Numbers = std::span<const int>;

constexpr int kWidth = kLanes<uint32_t>;
constexpr int kVectors = std::min(8, 64 / kWidth), kPanel = kVectors * kWidth;
// A lane takes a strip of this many tokens at a time. Its top bit is the carry into the next strip.
constexpr int kStrip = 31;
constexpr uint32_t kStripBits = (uint32_t{1} << kStrip) - 1;
// Longer texts are scored pair by pair, which is as quick for them and leaves no lanes idle.
constexpr size_t kLongestInLanes = 2048;
// A block of targets repays the building of the tables, while its carries and lengths stay in cache.
constexpr int64_t kBlockRows = 256, kBlockTokens = 8192;

PGN_INLINE Bits count_ones(Bits bits) {
  bits -= bits >> 1 & 0x55555555;
  bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
  bits = (bits + (bits >> 4)) & 0x0f0f0f0f;
  bits += bits >> 8;
  return (bits + (bits >> 16)) & 0xff;
}

// One side's texts as small numbers, less the tokens that the other side lacks, which are in no common subsequence.
struct Side {
  std::vector<Numbers> texts;
  std::vector<int64_t> too_long;  // these are empty in `texts`
  int64_t tokens = 0;

  Side(Texts originals, std::span<int> numbers, const std::vector<uint8_t>& is_shared) : texts(originals.size()) {
    for (size_t index = 0; index < texts.size(); ++index) {
      int* kept = numbers.data() + tokens;
      size_t length = 0;
      for (const int number : part_of(numbers, originals, index, originals[index].length())) {
        kept[length] = number;
        length += is_shared[number];
      }
      if (length > kLongestInLanes) too_long.push_back(index);
      else texts[index] = {kept, length}, tokens += length;
    }
  }
};

// One thread's table of matches, for one strip of one panel at a time.
class PanelScorer {
 public:
  explicit PanelScorer(size_t numbers) : slots_(numbers, 0), matches_((1 + kPanel * kStrip) * kPanel) {}

  // Adds each row's LCS with the panel's columns, which are longest first, to `lengths[row * stride + column]`.
  void add_lengths(std::span<const Numbers> rows, std::span<const Numbers> columns, uint16_t* lengths, int64_t stride) {
    const bool several_strips = columns[0].size() > kStrip;
    if (several_strips) {
      size_t tokens = 0;
      for (const Numbers row : rows) tokens += row.size();
      carries_.assign(tokens, Carries{});
    }
    for (size_t first = 0; first < columns[0].size(); first += kStrip) {
      while (columns.back().size() <= first) columns = columns.first(columns.size() - 1);
      with_constant<kVectors>(ceil_div(columns.size(), kWidth), [&](auto vectors) {
        fill_table<vectors>(columns, first);
        if (several_strips) sweep<vectors, true>(rows, lengths, stride);
        else sweep<vectors, false>(rows, lengths, stride);
      });
      for (const Numbers column : columns)
        for (const int number : strip(column, first)) slots_[number] = 0;
    }
  }

 private:
  // Bit v of a lane is the carry of that lane of vector v.
  struct Carries {
    Bits bits;
  };

  static Numbers strip(Numbers column, size_t first) {
    return column.subspan(first, std::min<size_t>(kStrip, column.size() - first));
  }

  // Only the strip's own tokens get a row of the table, which keeps it in cache. Row 0 is for all others.
  template <int Vectors>
  void fill_table(std::span<const Numbers> columns, size_t first) {
    uint16_t used = 0;
    for (const Numbers column : columns) {
      for (const int number : strip(column, first)) {
        const uint16_t is_new = !slots_[number];
        used += is_new;
        slots_[number] |= used & -is_new;
      }
    }
    std::fill_n(matches_.data(), (used + 1) * Vectors * kWidth, 0);
    for (size_t lane = 0; lane < columns.size(); ++lane) {
      uint32_t bit = 1;
      for (const int number : strip(columns[lane], first))
        matches_[slots_[number] * Vectors * kWidth + lane] |= bit, bit += bit;
    }
  }

  template <int Vectors, bool WithCarries>
  void sweep(std::span<const Numbers> rows, uint16_t* lengths, int64_t stride) {
    const uint16_t* slots = slots_.data();
    const uint32_t* table = matches_.data();
    Carries* carries = carries_.data();
    for (const Numbers row : rows) {
      Bits flat[Vectors];
      unroll<Vectors>([&](auto v) PGN_INLINE_LAMBDA { flat[v] = splat(kStripBits); });
      for (const int number : row) {
        const uint32_t* matches = table + size_t(slots[number]) * Vectors * kWidth;
        Bits carried{};
        unroll<Vectors>([&](auto v) PGN_INLINE_LAMBDA {
          const Bits matched = flat[v] & load(matches + v * kWidth);
          Bits sum = flat[v] + matched;
          if constexpr (WithCarries) {
            sum += carries->bits >> int(v) & 1;
            carried |= sum >> (kStrip - v) & (1u << v);
            sum &= kStripBits;
          }
          flat[v] = sum | (flat[v] ^ matched);
        });
        if constexpr (WithCarries) carries++->bits = carried;
      }
      alignas(kVectorBytes) uint32_t found[Vectors * kWidth];
      unroll<Vectors>([&](auto v) PGN_INLINE_LAMBDA { store(found + v * kWidth, count_ones(~flat[v] & kStripBits)); });
      for (int lane = 0; lane < Vectors * kWidth; ++lane) lengths[lane] += found[lane];
      lengths += stride;
    }
  }

  std::vector<uint16_t> slots_;
  Buffer<uint32_t> matches_;
  std::vector<Carries> carries_;
};

template <class T>
void score_in_lanes(Texts targets, Texts predictions, T* results) {
  GramNumbers numbers;
  numbers.assign(all_tokens(predictions), all_tokens(targets), 1);
  std::vector<uint8_t> is_shared(numbers.limit(), 0);
  for (const int number : numbers.other) is_shared[number] = number != 0;
  const Side rows(targets, numbers.other, is_shared), columns(predictions, numbers.known, is_shared);

  const int64_t row_count = targets.size(), column_count = predictions.size();
  std::vector<int> by_length(column_count), place(column_count), units(column_count);
  std::iota(by_length.begin(), by_length.end(), 0);
  std::ranges::sort(by_length, std::greater{}, [&](int column) { return columns.texts[column].size(); });
  std::vector<Numbers> sorted(column_count);
  for (int index = 0; index < column_count; ++index) {
    sorted[index] = columns.texts[by_length[index]];
    place[by_length[index]] = index;
    units[index] = predictions[index].length();
  }

  const auto score_blocks = [&, stride = round_up(column_count, kWidth)](int64_t begin, int64_t end, int64_t step) {
    PanelScorer panels(numbers.limit());
    RougeScratch scratch;
    const Buffer<uint16_t> lengths(step * stride);
    const Buffer<int> hits(column_count);
    for (int64_t first = begin; first < end; first += step) {
      const auto block = std::span(rows.texts).subspan(first, std::min(step, end - first));
      std::fill_n(lengths.data(), block.size() * stride, 0);
      for (int64_t column = 0; column < column_count; column += kPanel) {
        const auto panel = std::span(sorted).subspan(column, std::min<int64_t>(kPanel, column_count - column));
        panels.add_lengths(block, panel, &lengths[column], stride);
      }
      for (int64_t row = first; row < first + int64_t(block.size()); ++row) {
        const uint16_t* in_panel_order = &lengths[(row - first) * stride];
        for (int64_t column = 0; column < column_count; ++column) hits[column] = in_panel_order[place[column]];
        const auto score_alone = [&](int64_t column) {
          hits[column] = count_hits<kIsa>(targets[row], predictions[column], {Metric::lcs}, scratch);
        };
        if (std::ranges::binary_search(rows.too_long, row))
          for (int64_t column = 0; column < column_count; ++column) score_alone(column);
        else std::ranges::for_each(columns.too_long, score_alone);

        T* scores = results + 3 * row * column_count;
        const int target_units = targets[row].length();
        for (int64_t column = 0; column < column_count; ++column)
          write_result(scores, column, hits[column], target_units, units[column]);
      }
    }
  };

  const int64_t least_blocks = std::max(ceil_div(row_count, kBlockRows), ceil_div(rows.tokens, kBlockTokens));
  const int64_t step = ceil_div(row_count, round_up(least_blocks, thread_budget()));
  // Roughly, in cycles: a pair takes 6 to write, and the kernel covers 100 cells of its table in one.
  const double cells = double(all_tokens(targets).size()) / row_count * double(all_tokens(predictions).size());
  parallel_for(ceil_div(row_count, step), step * (6 * column_count + int64_t(cells / 100)),
               [&](int64_t begin, int64_t end) { score_blocks(begin * step, std::min(row_count, end * step), step); });
}

}  // namespace

template <>
void score_lcs_in_lanes<kIsa>(Texts targets, Texts predictions, Array results) {
  with_float_type(results, [&]<class T>(T) { score_in_lanes(targets, predictions, results.as<T>()); });
}

}  // namespace pgn

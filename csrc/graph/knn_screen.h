// Cheap estimates of distances, with rigorous bounds.
//
// Each point x is moved and scaled, which keeps the order of distances, and rounded to x̃, with |x - x̃| ≤ e(x). By the
// triangle inequality the true distance is within e(x) + e(y) of |x̃ - ỹ|. The screen computes q, which is the square
// of that (for L1, itself) less its own worst rounding error, so that
//
//   √q - e(x) - e(y)  ≤  distance  ≤  √(q + slack(x) + slack(y)) + e(x) + e(y).
//
// Cosine is L2 between directions.
#pragma once

#include <optional>

#include "graph/knn.h"
#include "graph/knn_points.h"

namespace pgn {
inline namespace PGN_ISA {

// From the fastest to the most precise. The first two take q from |x̃|² + |ỹ|² - 2 x̃·ỹ, and the last from differences.
enum class Precision { bfloat16, int16, float32 };

// Points are kept in panels, [word][point], so that a vector holds one word of several points. A word is one float32
// coordinate or two 16-bit ones. A tile is the pairs between two panels.
constexpr int kPanel = 2 * kLanes<float>;
using Word = int32_t;
using Tile = float[kPanel][kPanel];

// How a graph's points are placed before rounding: (x · scale - centre) · unit.
struct Frame {
  // Placed coordinates are below 2^31, so that sums of squares stay finite and kUnderflow is negligible.
  static constexpr int kTopExponent = 29;
  // Covers all that float32 can lose to underflow, as a distance.
  static constexpr float kUnderflow = 0x1p-40f;

  double unit;
  std::vector<double> centre;  // times unit
};

// One side of a graph, rounded. A point that is not finite, or has no direction, has an infinite error: nothing is
// known of its distances until they are measured.
class Panels {
 public:
  Panels() = default;
  Panels(const Points& points, Ids ids, int p, const Frame& frame, Precision precision)
      : count(ids.size()), panels(ceil_div(count, kPanel)), words(words_for(points.width, precision)) {
    const int64_t padded = panels * kPanel;
    data_ = Buffer<Word>(padded * words);
    numbers_ = Buffer<float>(4 * padded + panels, 0);
    squares = numbers_.data(), step = squares + padded, slack = step + padded, error = slack + padded;
    panel_error = error + padded;
    // Moving float32 points would round them, and differences gain nothing by it.
    const bool as_given = precision == Precision::float32 && p != kCosine && !points.is_double;

    parallel_for(panels, kPanel * (points.width + 60), [&](int64_t begin, int64_t end) {
      constexpr int kSize = kLanes<float>;
      const int64_t stride = round_up(words, kSize);
      const Buffer<float> placed(2 * stride + 2 * kSize + points.width, 0);
      const Buffer<Word> rounded(kSize * stride);
      for (int64_t first = begin * kPanel; first < end * kPanel; first += kSize) {
        const int64_t size = std::clamp<int64_t>(count - first, 0, kSize);
        for (int64_t point = first; point < first + size; ++point) {
          float length = place(points, ids[point], p, frame, as_given, placed.data());
          const bool regular = length < kInfinity<float> && points.scale(ids[point]) != 0;
          if (!regular) length = Frame::kUnderflow, std::fill_n(placed.data(), points.width + kSize, 0.0f);
          Word* const row = &rounded[(point - first) * stride];
          float lost = Frame::kUnderflow + (as_given ? 0 : 0x1p-22f * length);
          if (p == kCosine) lost += float(frame.unit * (points.width + 16) * 0x1p-46);  // float64's own rounding
          if (precision == Precision::float32) std::memcpy(row, placed.data(), stride * sizeof(Word));
          else lost += round_to_16_bits(placed.data(), length, precision, point, row);
          error[point] = regular ? lost : kInfinity<float>;
          panel_error[first / kPanel] = std::max(panel_error[first / kPanel], error[point]);
        }
        Word* const to = &data_[first / kPanel * kPanel * words + first % kPanel];
        for (int64_t word = 0; word < words; word += kSize)
          for_each_column(&rounded[word], stride, size, words - word,
                          [&](int64_t next, Vec<Word> values)
                              PGN_INLINE_LAMBDA { store(to + (word + next) * kPanel, values); });
      }
    });
  }

  const Word* panel(int64_t number) const { return &data_[number * kPanel * words]; }
  int size_of(int64_t panel) const { return int(std::min<int64_t>(kPanel, count - panel * kPanel)); }

  int64_t count = 0, panels = 0, words = 0;
  // For each point: |x̃|² less its share of the rounding error, the value of an integer's 1, slack(x) and e(x).
  float *squares, *step, *slack, *error;
  float* panel_error;  // the largest in each panel

 private:
  static int64_t words_for(int64_t width, Precision precision) {
    if (precision == Precision::float32) return width;
    return round_up(ceil_div(width, 2), precision == Precision::bfloat16 ? 16 : 1);
  }

  // Writes the placed coordinates, and returns a bound on their length.
  static float place(const Points& points, int64_t id, int p, const Frame& frame, bool as_given, float* to) {
    using Narrow = VectorOf<float, kVectorBytes / 2>::type;
    const double scale = points.scale(id), unit = frame.unit, *centre = frame.centre.data();
    Vec<double> sum{};
    points.read(id, [&](const auto* point) PGN_INLINE_LAMBDA {
      for_each_vector<double>(points.width, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
        const Vec<double> value =
            load_wide(point + at, count) * scale * unit - (as_given ? Vec<double>{} : load(centre + at, count));
        sum += p == kL1 ? vabs(value) : value * value;
        const Narrow narrow = __builtin_convertvector(value, Narrow);
        std::memcpy(to + at, &narrow, sizeof(narrow));
      });
    });
    return float(p == kL1 ? sum_lanes(sum) : std::sqrt(sum_lanes(sum))) + Frame::kUnderflow;
  }

  // Word w takes coordinates w and w + words. Returns a bound on the length of what was rounded off.
  float round_to_16_bits(const float* placed, float length, Precision precision, int64_t point, Word* row) {
    // With a length of this many steps, any product of two points fits an int32, and so is exact.
    constexpr float kSteps = 32000;
    constexpr float kRounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
    using Bits = Vec<uint32_t>;
    const bool integers = precision == Precision::int16;
    const float size = integers ? length / kSteps : 1, inverse = 1 / size;
    Vec<float> kept{}, lost{};
    const auto round = [&](Vec<float> value) PGN_INLINE_LAMBDA {
      const Bits bits = integers ? Bits(value * inverse + kRounder) : (Bits(value) + 0x8000) >> 16;
      const Vec<float> near = integers ? (Vec<float>(bits) - kRounder) * size : Vec<float>(bits << 16);
      kept += near * near, lost += (value - near) * (value - near);
      return bits & 0xffff;
    };
    for_each_vector<float>(words, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
      store(row + at, Vec<Word>(round(load(placed + at, count)) | round(load(placed + words + at, count)) << 16));
    });
    // As a share of |x̃|² + |ỹ|², what rounding can change q by: in this sum, in AMX's, and in putting them together.
    const float summing = (2 * ceil_div(words, kLanes<float>) + 8) * 0x1p-24f;
    const float rounding = summing + (integers ? 0 : 2 * words * 0x1p-23f) + 0x1p-20f;
    const float square = sum_lanes(kept);
    squares[point] = square * (1 - rounding), slack[point] = 2.5f * rounding * square, step[point] = size;
    return std::sqrt(sum_lanes(lost)) * (1 + summing);
  }

  Buffer<Word> data_;
  Buffer<float> numbers_;
};

namespace screen {

// Words summed at a time: two panels' worth stay in the L1 cache, and float32's rounding errors stay small.
constexpr int64_t kRun = 64;

// tile[i][j] = Σ step over the words of left's point i and right's point j, for the first `rows` of left at least.
template <class T, class Step>
__attribute__((noinline)) void sum_tile(const Word* left, const Word* right, int64_t words, int rows, Tile& tile,
                                        Step step) {
  using V = Vec<T>;
  constexpr int kRows = std::min(kPanel, kRegisters / 4);
  for (int64_t first = 0; first == 0 || first < words; first += kRun) {
    const int64_t end = std::min(words, first + kRun);
    for (int row = 0; row < rows; row += kRows) {
      V sums[kRows][2];
      unroll<kRows>([&](auto r) PGN_INLINE_LAMBDA { sums[r][0] = sums[r][1] = V{}; });
      for (int64_t word = first; word < end; ++word) {
        const V low = V(load(right + word * kPanel)), high = V(load(right + word * kPanel + kPanel / 2));
        unroll<kRows>([&](auto r) PGN_INLINE_LAMBDA {
          const V own = V(splat(left[word * kPanel + row + r]));
          sums[r][0] = step(sums[r][0], own, low), sums[r][1] = step(sums[r][1], own, high);
        });
      }
      unroll<2 * kRows>([&](auto place) PGN_INLINE_LAMBDA {
        float* const to = &tile[row + place / 2][place % 2 * kPanel / 2];
        const V sum = sums[place / 2][place % 2];
        store(to, Vec<float>(first ? sum + V(load(to)) : sum));
      });
    }
  }
}

#if defined(__AVX2__)
constexpr bool kHasInt16 = true;

// VNNI and AMX are written in assembly so that the rest of the file compiles without them.
inline void multiply_int16(const Word* left, const Word* right, int64_t words, int rows, bool vnni, Tile& tile) {
  using V = Vec<Word>;
  const auto fused = [](V sum, V a, V b) PGN_INLINE_LAMBDA {
#if defined(__AVX512F__)
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
#endif
    return sum;
  };
  const auto plain = [](V sum, V a, V b) PGN_INLINE_LAMBDA {
#if defined(__AVX512F__)
    return sum + V(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#else
    return sum + V(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#endif
  };
  if (vnni) sum_tile<Word>(left, right, words, rows, tile, fused);
  else sum_tile<Word>(left, right, words, rows, tile, plain);
}
#else
constexpr bool kHasInt16 = false;
inline void multiply_int16(const Word*, const Word*, int64_t, int, bool, Tile&) {}
#endif

#if defined(__AVX512F__)
// While it lives, this thread has eight tile registers of 16 rows of 16 words.
class Amx {
 public:
  explicit Amx(int64_t words) : words_(words), rows_(kPanel * words) {
    struct alignas(64) {
      uint8_t palette = 1, reserved[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } shape;
    asm volatile("ldtilecfg %0" : : "m"(shape));
  }
  ~Amx() { asm volatile("tilerelease"); }

  // AMX wants its left operand a point to a row, so the last left panel is kept transposed.
  void multiply(const Word* left, const Word* right, Tile& tile) {
    if (left != transposed_) transpose(transposed_ = left);
    asm volatile("tilezero %%tmm0; tilezero %%tmm1; tilezero %%tmm2; tilezero %%tmm3" : : : "memory");
    for (int64_t word = 0; word < words_; word += 16)
      asm volatile(
          "tileloadd (%0,%2), %%tmm4; tileloaddt1 (%1,%3), %%tmm6; tdpbf16ps %%tmm6, %%tmm4, %%tmm0;"
          "tileloaddt1 64(%1,%3), %%tmm7; tdpbf16ps %%tmm7, %%tmm4, %%tmm1;"
          "tileloadd 1024(%0,%2), %%tmm5; tdpbf16ps %%tmm6, %%tmm5, %%tmm2; tdpbf16ps %%tmm7, %%tmm5, %%tmm3"
          :
          : "r"(&rows_[word * kPanel]), "r"(right + word * kPanel), "r"(int64_t{64}), "r"(int64_t{128}));
    asm volatile(
        "tilestored %%tmm0, (%0,%1); tilestored %%tmm1, 64(%0,%1);"
        "tilestored %%tmm2, 2048(%0,%1); tilestored %%tmm3, 2112(%0,%1)"
        :
        : "r"(tile), "r"(int64_t{128})
        : "memory");
  }

 private:
  void transpose(const Word* panel) {
    for (int64_t word = 0; word < words_; word += 16)
      for (int first = 0; first < kPanel; first += 16)
        for_each_column(panel + word * kPanel + first, kPanel, 16, 16,
                        [&](int64_t point, Vec<Word> values)
                            PGN_INLINE_LAMBDA { store(&rows_[word * kPanel + (first + point) * 16], values); });
  }

  const int64_t words_;
  const Buffer<Word> rows_;
  const Word* transposed_ = nullptr;
};
#else
struct Amx {
  explicit Amx(int64_t) {}
  void multiply(const Word*, const Word*, Tile&) {}
};
#endif

}  // namespace screen

// The fastest precision for a graph of this size.
inline Precision first_precision(int p, int64_t points, int64_t width, int64_t k) {
  constexpr int64_t kWidestFor16Bits = 1 << 16;  // the bounds above take rounding errors to be small
  // bfloat16 leaves more candidates to measure, which pays only where the product is most of the work.
  constexpr int64_t kAmxFromWidth = 32, kAmxFromPoints = 512, kAmxPointsPerNeighbour = 64;
  if (p == kL1 || !screen::kHasInt16 || width > kWidestFor16Bits) return Precision::float32;
  const bool worth_amx = width >= kAmxFromWidth && points >= std::max(kAmxFromPoints, kAmxPointsPerNeighbour * k);
  return worth_amx && usable_dot_products() == DotProducts::amx ? Precision::bfloat16 : Precision::int16;
}

// One thread's tiles of q.
class TileEstimator {
 public:
  TileEstimator(const Panels& rows, const Panels& columns, int p, Precision precision)
      : rows_(rows), columns_(columns), p_(p), precision_(precision) {
    if (precision == Precision::bfloat16) amx_.emplace(rows.words);
  }

  // How far the root of a q may be from the exact one, beyond the slack, as a share of it.
  static float relative_error(int64_t words, Precision precision) {
    const int64_t additions = std::min(words, screen::kRun) + words / screen::kRun;
    return 0x1p-20f + (precision == Precision::float32 ? additions * 0x1p-23f : 0);
  }

  // Fills the tile, and calls visit(row, q of the first half, q of the second) on its way.
  template <class Visit>
  PGN_INLINE void estimate(int64_t row_panel, int64_t column_panel, Tile& tile, Visit&& visit) {
    using V = Vec<float>;
    constexpr int kHalf = kPanel / 2;
    const Word *left = rows_.panel(row_panel), *right = columns_.panel(column_panel);
    const int rows = rows_.size_of(row_panel);
    const float *own_squares = rows_.squares + row_panel * kPanel, *own_steps = rows_.step + row_panel * kPanel;
    const float *squares = columns_.squares + column_panel * kPanel, *steps = columns_.step + column_panel * kPanel;
    const auto finish = [&](auto from_sum) PGN_INLINE_LAMBDA {
      const V low_squares = load(squares), high_squares = load(squares + kHalf);
      const V low_factors = -2 * load(steps), high_factors = -2 * load(steps + kHalf);
      for (int row = 0; row < rows; ++row) {
        const V low = from_sum(row, load(tile[row]), low_squares, low_factors);
        const V high = from_sum(row, load(tile[row] + kHalf), high_squares, high_factors);
        store(tile[row], low), store(tile[row] + kHalf, high);
        visit(row, low, high);
      }
    };

    if (precision_ == Precision::bfloat16) {
      amx_->multiply(left, right, tile);
      finish([=](int row, V sum, V other, V) PGN_INLINE_LAMBDA { return own_squares[row] + (other - 2 * sum); });
    } else if (precision_ == Precision::int16) {
      screen::multiply_int16(left, right, rows_.words, rows, vnni_, tile);
      finish([=](int row, V sum, V other, V factors) PGN_INLINE_LAMBDA {
        return own_squares[row] + (other + __builtin_convertvector(Vec<Word>(sum), V) * own_steps[row] * factors);
      });
    } else {
      const auto absolute = [](V sum, V a, V b) PGN_INLINE_LAMBDA { return sum + vabs(a - b); };
      const auto squared = [](V sum, V a, V b) PGN_INLINE_LAMBDA { return sum + (a - b) * (a - b); };
      if (p_ == kL1) screen::sum_tile<float>(left, right, rows_.words, rows, tile, absolute);
      else screen::sum_tile<float>(left, right, rows_.words, rows, tile, squared);
      finish([](int, V sum, V, V) PGN_INLINE_LAMBDA { return sum; });
    }
  }

 private:
  const Panels &rows_, &columns_;
  const int p_;
  const Precision precision_;
  const bool vnni_ = screen::kHasInt16 && usable_dot_products() != DotProducts::plain;
  std::optional<screen::Amx> amx_;
};

}  // namespace PGN_ISA
}  // namespace pgn

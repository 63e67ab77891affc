// out[i][j] = sum over k of f(left[i][k], right[k][j])
//
// The register-tiled loop of a matrix product, with the multiply-add left open. Distances, their gradients and
// dense aggregation are all this loop.
#pragma once

#include "common/batch.h"
#include "common/rows.h"

namespace pgn {
inline namespace PGN_ISA {

template <class T>
struct Matrix {
  const T* data;
  int64_t row_stride, column_stride = 1;

  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// out[i][j] = the sum over k of a step on left[i][k], right[k][j] and, if the step asks for it, own[i][j].
template <class T>
struct TiledSum {
  Matrix<T> left, right;  // one of right's strides is 1
  int64_t rows, depth, columns;
  T* out;
  int64_t out_stride;
  const uint8_t* depth_mask = nullptr;  // rows of `right` that count as 0, whatever they hold
  const T* own = nullptr;               // with out's stride
  bool upper_only = false;              // skips the kLanes-square blocks below the diagonal
};

struct MultiplyAdd {
  static constexpr bool kUsesOwn = false;
  template <class V>
  PGN_INLINE V operator()(V sum, V left, V right, V) const {
    return sum + left * right;
  }
};

namespace tiles {

// A panel is two vectors wide and fits the L1 cache. Summing a panel at a time also keeps rounding errors small.
constexpr int kVectors = 2;
template <class T>
constexpr int64_t kWidth = kVectors * kLanes<T>;
constexpr int64_t kDepth = 256;

template <class T>
void pack(const TiledSum<T>& product, int64_t first_k, int64_t depth, int64_t first_column, T* panel) {
  const Matrix<T> right = product.right;
  for (int64_t offset = 0; offset < std::min(kWidth<T>, product.columns - first_column); offset += kLanes<T>) {
    const int64_t columns = product.columns - first_column - offset;
    const T* from = right.data + first_k * right.row_stride + (first_column + offset) * right.column_stride;
    T* to = panel + offset;
    if (right.column_stride == 1) {
      for (int64_t k = 0; k < depth; ++k) store(to + k * kWidth<T>, load(from + k * right.row_stride, columns));
    } else {
      for (int64_t k = 0; k < depth; k += kLanes<T>)
        for_each_column(from + k, right.column_stride, columns, depth - k,
                        [&](int64_t step, Vec<T> values)
                            PGN_INLINE_LAMBDA { store(to + (k + step) * kWidth<T>, values); });
    }
  }
  for (int64_t k = 0; product.depth_mask && k < depth; ++k)
    if (!product.depth_mask[first_k + k]) std::fill_n(panel + k * kWidth<T>, kWidth<T>, T{0});
}

template <int Rows, int Vectors, class T, class Step>
__attribute__((noinline)) void sum_tile(const TiledSum<T>& product, Step step, const T* panel, int64_t first_k,
                                        int64_t depth, int64_t first_row, int64_t rows, int64_t first_column) {
  const int64_t columns = product.columns - first_column, out_stride = product.out_stride,
                k_stride = product.left.column_stride;
  const T* left[Rows];
  Vec<T> sums[Rows][Vectors], own[Rows][Vectors];
  unroll<Rows>([&](auto r) PGN_INLINE_LAMBDA {
    const int64_t row = first_row + std::min<int64_t>(r, rows - 1);  // spare rows repeat the last
    left[r] = product.left.data + row * product.left.row_stride + first_k * k_stride;
    unroll<Vectors>([&](auto v) PGN_INLINE_LAMBDA {
      sums[r][v] = own[r][v] = Vec<T>{};
      if constexpr (Step::kUsesOwn)
        own[r][v] = load(product.own + row * out_stride + first_column + v * kLanes<T>, columns - v * kLanes<T>);
    });
  });
  for (int64_t k = 0, at = 0; k < depth; ++k, at += k_stride) {
    Vec<T> right[Vectors];
    unroll<Vectors>([&](auto v) PGN_INLINE_LAMBDA { right[v] = load(panel + k * kWidth<T> + v * kLanes<T>); });
    unroll<Rows>([&](auto r) PGN_INLINE_LAMBDA {
      const Vec<T> value = splat(left[r][at]);
      unroll<Vectors>([&](auto v) PGN_INLINE_LAMBDA { sums[r][v] = step(sums[r][v], value, right[v], own[r][v]); });
    });
  }
  T* const out = product.out + first_row * out_stride + first_column;
  unroll<Rows>([&](auto r) PGN_INLINE_LAMBDA {
    if (r >= rows) return;
    unroll<Vectors>([&](auto v) PGN_INLINE_LAMBDA {
      T* to = out + r * out_stride + v * kLanes<T>;
      const int64_t count = columns - v * kLanes<T>;
      store(to, first_k == 0 ? sums[r][v] : sums[r][v] + load(to, count), count);
    });
  });
}

}  // namespace tiles

// Calls finish(first row, end row, first column, end column) on each block of `out` while it is still in the cache.
template <class T, class Step, class Finish>
void sum_tiles(const TiledSum<T>& product, Step step, Finish&& finish) {
  using namespace tiles;
  constexpr int kRows = Step::kUsesOwn ? kRegisters * 3 / 16 : kRegisters == 32 ? 8 : 6;
  const int64_t panels = ceil_div(product.columns, kWidth<T>);
  if (panels == 0 || product.rows == 0) return;
  constexpr int64_t kTallestChunk = 512, kChunkMultiple = 48;  // every kRows, and every kLanes, divides 48
  // Tall chunks pay off the packing of a panel; there must still be enough of them to go round.
  const int64_t wanted_chunks =
      std::max(ceil_div(product.rows, kTallestChunk), ceil_div(2 * thread_budget() - 1, panels));
  const int64_t chunk = round_up(ceil_div(product.rows, wanted_chunks), kChunkMultiple);
  const int64_t chunks = ceil_div(product.rows, chunk);

  parallel_for(panels * chunks, std::min(chunk, product.rows) * (product.depth + 8), [&](int64_t begin, int64_t end) {
    alignas(64) T panel[kDepth * kWidth<T>];
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first_row = task / panels * chunk;
      // In a triangle the last panels are the longest, so they go first.
      const int64_t first_column = (product.upper_only ? panels - 1 - task % panels : task % panels) * kWidth<T>;
      const int64_t end_column = std::min(product.columns, first_column + kWidth<T>);
      const int64_t end_row = std::min(product.upper_only ? end_column : product.rows, first_row + chunk);
      if (first_row >= end_row) continue;
      for (int64_t k = 0; k == 0 || k < product.depth; k += kDepth) {
        const int64_t depth = std::min(kDepth, product.depth - k);
        pack(product, k, depth, first_column, panel);
        for (int64_t row = first_row; row < end_row; row += kRows) {
          const int64_t skipped = product.upper_only && row >= first_column + kLanes<T> ? kLanes<T> : 0;
          const int64_t column = first_column + skipped;
          with_constant<kVectors>(ceil_div(end_column - column, kLanes<T>), [&](auto vectors) {
            sum_tile<kRows, decltype(vectors)::value>(product, step, panel + skipped, k, depth, row, end_row - row,
                                                      column);
          });
        }
      }
      finish(first_row, end_row, first_column, end_column);
    }
  });
}

template <class T, class Step = MultiplyAdd>
void sum_tiles(const TiledSum<T>& product, Step step = {}) {
  sum_tiles(product, step, [](int64_t, int64_t, int64_t, int64_t) {});
}

}  // namespace PGN_ISA
}  // namespace pgn

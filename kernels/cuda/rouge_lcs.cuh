// ROUGE-L of long texts. A warp sweeps a tile of the table, 32 rows at a time: a vote gives each column's matches.
//
//     L[i][j] = L[i - 1][j - 1] + 1 if target[i] = prediction[j], else max(L[i - 1][j], L[i][j - 1])
//
// A column is held as its differences L[i][j] - L[i - 1][j], a bit each, and advanced by rouge/scalar.h's advance_lcs.
#pragma once

#include "rouge_rows.cuh"

namespace pgn::cuda {
namespace {

constexpr int kTileSide = 128;

// `grown` has a bit for each row and `carries` one for each column. They start as zeros, and are all that the tiles
// to the right and below need. The subsequence's length is the number of bits in `grown`.
__device__ void sweep_tile(const int64_t* rows, int row_count, const int64_t* columns, int column_count,
                           unsigned* grown, unsigned* carries) {
  for (int strip = 0; strip * kWarp < row_count; ++strip) {
    const bool real = strip * kWarp + lane() < row_count;
    const int64_t token = real ? rows[strip * kWarp + lane()] : 0;
    unsigned flat = ~grown[strip];
    for (int chunk = 0; chunk * kWarp < column_count; ++chunk) {
      const int count = min(kWarp, column_count - chunk * kWarp);
      const unsigned carries_in = carries[chunk];
      unsigned carries_out = 0;
#pragma unroll 8
      for (int column = 0; column < count; ++column) {
        unsigned carry = carries_in >> column & 1;
        const bool equal = token == columns[chunk * kWarp + column];
        flat = advance_lcs(flat, __ballot_sync(kAllLanes, real & equal), carry);
        carries_out |= carry << column;
      }
      __syncwarp();
      if (lane() == 0) carries[chunk] = carries_out;
    }
    __syncwarp();
    if (lane() == 0) grown[strip] = ~flat;
  }
  __syncwarp();
}

__device__ void write_length(const unsigned* grown, int row_count, int column_count, float* scores, int64_t pair) {
  int length = 0;
  for (int strip = lane(); strip * kWarp < row_count; strip += kWarp) length += __popc(grown[strip]);
  length = warp_sum(length);
  if (lane() == 0) write_result(scores, pair, length, row_count, column_count);
}

// One side of a table that is cut into tiles.
struct Axis {
  Texts texts;
  int words = 0;  // of `bits`, for each text
  unsigned* bits = nullptr;

  struct Span {
    const int64_t* tokens;
    int count;
    unsigned* bits;
  };
  __device__ Span span(int64_t pair, int tile, int tiles) const {
    const int length = texts.lengths[pair], size = divide_up(length, tiles * kWarp) * kWarp;
    const int start = min(tile * size, length);
    return {texts[pair] + start, min(size, length - start), bits + pair * words + start / kWarp};
  }
};

// The tiles on one anti-diagonal need only those on the one before.
__global__ void diagonal_kernel(Axis down, Axis across, int tiles, int diagonal, int count, float* scores) {
  for (int64_t item = first_item(); item < down.texts.source.count * count; item += item_step()) {
    const int64_t pair = item / count;
    const int row = max(0, diagonal - tiles + 1) + int(item - pair * count);
    const Axis::Span rows = down.span(pair, row, tiles), columns = across.span(pair, diagonal - row, tiles);
    sweep_tile(rows.tokens, rows.count, columns.tokens, columns.count, rows.bits, columns.bits);
    if (diagonal == 2 * tiles - 2)
      write_length(down.bits + pair * down.words, down.texts.lengths[pair], across.texts.lengths[pair], scores, pair);
  }
}

inline void score_in_tiles(const PaddedRows& targets, const PaddedRows& predictions, float* scores) {
  const int tiles = std::max(1, divide_up(std::min(targets.width, predictions.width), kTileSide));
  Axis down{{targets}}, across{{predictions}};
  Arena::allocate([&](Arena& arena) {
    for (Axis* axis : {&down, &across}) {
      axis->words = divide_up(axis->texts.source.width, kWarp);
      arena.take(axis->texts);
      arena.take(axis->bits, targets.count * axis->words, true);
    }
  });
  drop_padding(down.texts, across.texts);
  for (int diagonal = 0; diagonal < 2 * tiles - 1; ++diagonal) {
    const int count = std::min(diagonal + 1, 2 * tiles - 1 - diagonal);
    launch_warps(diagonal_kernel, targets.count * count, 0, down, across, tiles, diagonal, count, scores);
  }
}

}  // namespace
}  // namespace pgn::cuda

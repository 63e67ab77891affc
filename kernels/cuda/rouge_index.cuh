// ROUGE-N and shared tokens for long texts and large sets, through an index in global memory. The k-th copy of an
// n-gram in a text is a key of its own, so clipped counts are counts of shared keys.
//
//     hits = |keys(target) ∩ keys(prediction)|,   keys(text) = {(g, k) : k < count of n-gram g in the text}
#pragma once

#include "rouge_grams.cuh"

namespace pgn::cuda {
namespace {

constexpr int kTileWords = 4, kTileColumns = kTileWords * kWarp;

// Texts, and a tag for each n-gram: its hash plus the number of copies counted before it.
struct Tagged {
  Texts texts;
  Slot* slots = nullptr;
  unsigned *copies = nullptr, *tags = nullptr;
};

// A table for each tile of predictions.
struct Index {
  Tagged targets, predictions;
  Pairing pairing;
  int tiles;  // in each item of the batch
  int words;  // that hold a bit for each prediction of a tile
  unsigned capacity;
  Slot* slots = nullptr;
  unsigned* holders = nullptr;  // at the position that stands for a key: a bit for each prediction that has it

  __device__ int64_t first_prediction(int64_t item, int tile) const {
    return item * pairing.columns + tile * kTileColumns;
  }
  __device__ GramTable table(int64_t item, int tile) const {
    return {slots + (item * tiles + tile) * capacity, capacity, predictions.texts[first_prediction(item, tile)],
            int(pairing.metric.n)};
  }
  __device__ unsigned* tile_holders(int64_t item, int tile) const {
    return holders + first_prediction(item, tile) * predictions.texts.source.width * words;
  }
};

// A thread for each position of each text, the predictions' first.
__global__ void index_kernel(Index index) {
  const auto positions = [](const PaddedRows& rows) { return rows.count * rows.width; };
  const int64_t split = positions(index.predictions.texts.source), end = split + positions(index.targets.texts.source);
  const Metric metric = index.pairing.metric;
  for (int64_t id = first_item() * kWarp + lane(); id < end; id += item_step() * kWarp) {
    const Tagged side = id < split ? index.predictions : index.targets;
    const int width = side.texts.source.width;
    const int64_t offset = id < split ? id : id - split, row = offset / width, start = row * width;
    const int position = int(offset - start);
    if (position >= metric.units(side.texts.lengths[row])) continue;

    const GramTable own{side.slots + start * kSlotsPerToken, unsigned(width) * kSlotsPerToken, side.texts[row],
                        int(metric.n)};
    const unsigned hash = hash_gram(own.tokens + position, own.n);
    const unsigned copy = atomicAdd(side.copies + start + own.add(position, hash), 1u);
    if (id >= split) {
      side.tags[offset] = hash + copy;
    } else if (copy == 0 || metric.kind == Metric::ngrams) {
      const int64_t item = row / index.pairing.columns;
      const int column = int(row - item * index.pairing.columns), tile = column / kTileColumns;
      const int bit = column % kTileColumns;
      const int first = index.table(item, tile).add(bit * width + position, hash + copy);
      atomicOr(index.tile_holders(item, tile) + int64_t(first) * index.words + bit / kWarp, 1u << bit % kWarp);
    }
  }
}

// How many lanes have this lane's bit set.
__device__ int count_own_bit(unsigned bits) {
  unsigned low = 0x0000ffff;
#pragma unroll
  for (int distance = kWarp / 2; distance; distance /= 2, low ^= low << distance) {  // transposes the 32 × 32 bits
    const unsigned other = __shfl_xor_sync(kAllLanes, bits, distance);
    const unsigned kept = lane() & distance ? ~low : low;
    bits = (bits & kept) | (__funnelshift_l(other, other, lane() & distance ? kWarp - distance : distance) & ~kept);
  }
  return __popc(bits);
}

// A warp looks up one part of each of a few targets in one tile. If there are several parts, it adds to `totals`.
template <class T>
__global__ void __launch_bounds__(kWarpsPerBlock* kWarp, 8)
    look_up_kernel(Index index, int rows_each, int parts, int* totals, T* results) {
  const Pairing pairing = index.pairing;
  const Texts targets = index.targets.texts;
  const int row_groups = divide_up(pairing.rows, rows_each), part_size = divide_up(targets.source.width, parts);
  for (int64_t lookup = first_item(); lookup < pairing.batch * index.tiles * row_groups * parts;
       lookup += item_step()) {
    const int64_t group = lookup / parts, table_number = group / row_groups, item = table_number / index.tiles;
    const int begin = int(lookup - group * parts) * part_size, tile = int(table_number - item * index.tiles);
    const int first_row = int(group - table_number * row_groups) * rows_each;
    const int count = min(kTileColumns, pairing.columns - tile * kTileColumns);
    const GramTable table = index.table(item, tile);
    const unsigned* holders = index.tile_holders(item, tile);
    const int* lengths = index.predictions.texts.lengths + index.first_prediction(item, tile);
    int prediction_units[kTileWords] = {};
#pragma unroll
    for (int word = 0; word < kTileWords; ++word)
      if (word * kWarp + lane() < count) prediction_units[word] = pairing.metric.units(lengths[word * kWarp + lane()]);

    for (int row = first_row; row < min(first_row + rows_each, pairing.rows); ++row) {
      const int64_t target = item * pairing.rows + row, start = target * targets.source.width;
      const int units = pairing.metric.units(targets.lengths[target]), end = min(units, begin + part_size);
      int hits[kTileWords] = {};
      for (int position = begin + lane(); position - lane() < end; position += kWarp) {
        const int64_t offset = start + position;
        const int first = position < end ? table.find(targets.tokens + offset, index.targets.tags[offset]) : -1;
        if (!__any_sync(kAllLanes, first >= 0)) continue;
        const unsigned* holder = holders + int64_t(max(first, 0)) * index.words;
        unsigned bits[kTileWords];
#pragma unroll
        for (int word = 0; word < kTileWords; ++word) bits[word] = first >= 0 && word < index.words ? holder[word] : 0;
#pragma unroll
        for (int word = 0; word < kTileWords; ++word)
          if (word < index.words) hits[word] += count_own_bit(bits[word]);
      }
      const int64_t first_pair = target * pairing.columns + tile * kTileColumns;
#pragma unroll
      for (int word = 0; word < kTileWords && word * kWarp < count; ++word) {
        const int64_t pair = first_pair + word * kWarp;
        if (parts == 1) write_results(results, pair, count - word * kWarp, hits[word], units, prediction_units[word]);
        else if (hits[word]) atomicAdd(totals + pair + lane(), hits[word]);
      }
    }
  }
}

template <class T>
__global__ void totals_kernel(Index index, const int* totals, T* results) {
  const Pairing pairing = index.pairing;
  for (int64_t pair = first_item() * kWarp + lane(); pair < pairing.pairs(); pair += item_step() * kWarp)
    write_result(results, pair, totals[pair], pairing.metric.units(index.targets.texts.lengths[pairing.target(pair)]),
                 pairing.metric.units(index.predictions.texts.lengths[pairing.prediction(pair)]));
}

template <class T>
void score_with_index(const PaddedRows& targets, const PaddedRows& predictions, Pairing pairing, T* results) {
  constexpr int kMostRowsEach = 8, kIdsPerPart = 128, kIndexSlotsPerToken = 3;
  const int tile_columns = std::min(pairing.columns, kTileColumns);
  Index index{{{targets}},
              {{predictions}},
              pairing,
              divide_up(pairing.columns, kTileColumns),
              divide_up(tile_columns, kWarp),
              unsigned(tile_columns * predictions.width) * kIndexSlotsPerToken + 1};
  const int64_t tables = pairing.batch * index.tiles, fill = waves(tables * pairing.rows);
  const int rows_each = int(std::clamp<int64_t>(fill / 3, 1, kMostRowsEach));
  const int parts = fill ? 1 : std::max(1, targets.width / kIdsPerPart);
  int* totals = nullptr;
  Arena::allocate([&](Arena& arena) {
    for (Tagged* side : {&index.targets, &index.predictions}) {
      const int64_t positions = side->texts.source.count * side->texts.source.width;
      arena.take(side->texts);
      arena.take(side->slots, positions * kSlotsPerToken, true);
      arena.take(side->copies, positions, true);
    }
    arena.take(index.targets.tags, targets.count * targets.width);
    arena.take(index.slots, tables * index.capacity, true);
    arena.take(index.holders, predictions.count * predictions.width * index.words, true);
    if (parts > 1) arena.take(totals, pairing.pairs(), true);
  });

  drop_padding(index.targets.texts, index.predictions.texts);
  const int64_t positions = targets.count * targets.width + predictions.count * predictions.width;
  launch_warps(index_kernel, divide_up<int64_t>(positions, kWarp), 0, index);
  const int64_t lookups = tables * divide_up(pairing.rows, rows_each) * parts;
  launch_warps(look_up_kernel<T>, lookups, 0, index, rows_each, parts, totals, results);
  if (parts > 1) launch_warps(totals_kernel<T>, divide_up<int64_t>(pairing.pairs(), kWarp), 0, index, totals, results);
}

}  // namespace
}  // namespace pgn::cuda

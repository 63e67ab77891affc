// ROUGE-N and shared tokens, by hashing. Threads race to fill the tables, which changes no count.
//
// A pair that fits in shared memory is scored there by a warp or a block. Longer texts, and large sets of texts,
// go through an index in global memory. There the k-th copy of an n-gram in a text is a key of its own, so that
// clipped counts are counts of shared keys, and a key maps to a bit for each of 32 predictions.
#include "rouge_rows.cuh"

namespace pgn::cuda {
namespace {

using Slot = unsigned long long;  // a tag, then a position plus one

__device__ unsigned hash_gram(const int64_t* gram, int n) {
  uint64_t hash = 0;
#pragma unroll 1
  for (int i = 0; i < n; ++i) hash = hash_token(hash, gram[i]);
  return unsigned(hash >> 32);
}

// Holds n-grams of `tokens`. Keys are equal if their tags and their tokens are.
struct GramTable {
  Slot* slots;
  unsigned capacity;
  const int64_t* tokens;
  int n;

  // Both give the position that stands for all equal keys.
  __device__ int add(int position, unsigned tag) const { return search<true>(tokens + position, tag, position); }
  __device__ int find(const int64_t* gram, unsigned tag) const { return search<false>(gram, tag, -1); }

 private:
  template <bool Add>
  __device__ int search(const int64_t* gram, unsigned tag, int if_absent) const {
    const auto home = unsigned(uint64_t(tag * 0x9e3779b9) * capacity >> 32);
    for (unsigned index = home;; index = index + 1 < capacity ? index + 1 : 0) {
      const Slot slot = Add ? atomicCAS(slots + index, Slot{0}, Slot{tag} << 32 | (if_absent + 1)) : slots[index];
      if (!slot) return if_absent;
      if (slot >> 32 != tag) continue;
      const int position = int(unsigned(slot)) - 1;
      bool equal = true;
#pragma unroll 1
      for (int i = 0; i < n; ++i) equal &= tokens[position + i] == gram[i];
      if (equal) return position;
    }
  }
};

// In each item of the batch, `rows` targets meet `columns` predictions.
struct Pairing {
  int64_t batch;
  int rows, columns;
  Metric metric;

  PGN_HOST_DEVICE int64_t pairs() const { return batch * rows * columns; }
  PGN_HOST_DEVICE bool aligned() const { return rows == 1 && columns == 1; }
  __device__ int64_t target(int64_t pair) const { return aligned() ? pair : pair / columns; }
  __device__ int64_t prediction(int64_t pair) const {
    return aligned() ? pair : pair / (int64_t(rows) * columns) * columns + pair % columns;
  }
};

// One pair at a time, in shared memory

constexpr int kSlotsPerToken = 2;

// In int64s: both texts, the target's table, and its counts.
PGN_HOST_DEVICE int64_t shared_size(const PaddedRows& targets, const PaddedRows& predictions) {
  return int64_t(targets.width) * (1 + kSlotsPerToken) + predictions.width + divide_up(targets.width, 2);
}

// The threads that share a pair, which threadIdx.x counts.
struct WarpTeam {
  static __device__ int size() { return kWarp; }
  static __device__ void sync() { __syncwarp(); }
  static __device__ int sum(int value) { return __reduce_add_sync(kAllLanes, value); }
  static __device__ int keep_real(const PaddedRows& rows, int64_t row, int64_t* to) {
    return rows.keep_real(row, 0, rows.width, to);
  }
};

struct BlockTeam {
  static __device__ int size() { return blockDim.x; }
  static __device__ void sync() { __syncthreads(); }
  static __device__ int sum(int value) {
    value = WarpTeam::sum(value);
    if (lane() == 0) per_warp()[threadIdx.x / kWarp] = value;
    sync();
    return total();
  }
  static __device__ int keep_real(const PaddedRows& rows, int64_t row, int64_t* to) {
    rows.count_part(row, threadIdx.x / kWarp, size() / kWarp, per_warp());
    sync();
    rows.copy_part(row, threadIdx.x / kWarp, size() / kWarp, per_warp(), to);
    return total();
  }

 private:
  static __device__ int* per_warp() {
    __shared__ int values[kWarp];
    return values;
  }
  static __device__ int total() {
    const int total = WarpTeam::sum(lane() < size() / kWarp ? per_warp()[lane()] : 0);
    sync();
    return total;
  }
};

template <class Team, class T>
__global__ void __launch_bounds__(1024)
    pair_kernel(PaddedRows targets, PaddedRows predictions, Pairing pairing, T* results) {
  int64_t* target = dynamic_shared<int64_t>() + threadIdx.y * int(shared_size(targets, predictions));
  int64_t* prediction = target + targets.width;
  const GramTable table{reinterpret_cast<Slot*>(prediction + predictions.width),
                        unsigned(targets.width * kSlotsPerToken), target, int(pairing.metric.n)};
  int* unused = reinterpret_cast<int*>(table.slots + table.capacity);

  for (int64_t pair = first_item(); pair < pairing.pairs(); pair += item_step()) {
    const int target_units = pairing.metric.units(Team::keep_real(targets, pairing.target(pair), target));
    const int prediction_units = pairing.metric.units(Team::keep_real(predictions, pairing.prediction(pair), prediction));
#pragma unroll 1
    for (int i = threadIdx.x; i < targets.width; i += Team::size()) {
      for (int part = 0; part < kSlotsPerToken; ++part) table.slots[part * targets.width + i] = 0;
      unused[i] = 0;
    }
    Team::sync();
    for (int i = threadIdx.x; i < target_units; i += Team::size()) {
      const int first = table.add(i, hash_gram(target + i, table.n));
      if (first == i || pairing.metric.kind == Metric::ngrams) atomicAdd(unused + first, 1);
    }
    Team::sync();
    int hits = 0;
    for (int i = threadIdx.x; i < (target_units ? prediction_units : 0); i += Team::size()) {
      const int first = table.find(prediction + i, hash_gram(prediction + i, table.n));
      hits += first >= 0 && atomicAdd(unused + first, -1) > 0;
    }
    hits = Team::sum(hits);
    if (threadIdx.x == 0) write_result(results, pair, hits, target_units, prediction_units);
    Team::sync();
  }
}

// Through an index, in global memory

// Texts, and a tag for each n-gram: its hash plus the number of copies counted before it.
struct Tagged {
  Texts texts;
  Slot* slots = nullptr;
  unsigned *copies = nullptr, *tags = nullptr;
};

// A table for each tile of 32 predictions.
struct Index {
  Tagged targets, predictions;
  Pairing pairing;
  int tiles;  // in each item of the batch
  unsigned capacity = 0;
  Slot* slots = nullptr;
  unsigned* holders = nullptr;  // at the position that stands for a key: a bit for each prediction that has it

  __device__ int64_t first_prediction(int64_t item, int tile) const { return item * pairing.columns + tile * kWarp; }
  __device__ GramTable table(int64_t item, int tile) const {
    return {slots + (item * tiles + tile) * capacity, capacity, predictions.texts[first_prediction(item, tile)],
            int(pairing.metric.n)};
  }
  __device__ unsigned* tile_holders(int64_t item, int tile) const {
    return holders + first_prediction(item, tile) * predictions.texts.source.width;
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
      const int column = int(row - item * index.pairing.columns), tile = column / kWarp, bit = column % kWarp;
      const int first = index.table(item, tile).add(bit * width + position, hash + copy);
      atomicOr(index.tile_holders(item, tile) + first, 1u << bit);
    }
  }
}

// How many lanes have this lane's bit set.
__device__ int count_own_bit(unsigned bits) {
  unsigned low = 0x0000ffff;
#pragma unroll
  for (int distance = kWarp / 2; distance; distance /= 2, low ^= low << distance) {  // transposes the 32 × 32 bits
    const unsigned other = __shfl_xor_sync(kAllLanes, bits, distance);
    bits = lane() & distance ? (bits & ~low) | (other >> distance & low) : (bits & low) | (other << distance & ~low);
  }
  return __popc(bits);
}

// The first `count` lanes have neighbouring pairs. Scores pass through shared memory, to be stored in whole lines.
template <class T>
__device__ void write_tile(T* results, int64_t first_pair, int count, int hits, int target_units, int prediction_units) {
  if constexpr (std::is_integral_v<T>) {
    if (lane() < count) write_result(results, first_pair + lane(), hits, target_units, prediction_units);
  } else {
    __shared__ T staged[kWarpsPerBlock][3 * kWarp];
    T* scores = staged[threadIdx.y];
    for (int i = 0; i < 3; ++i) scores[3 * lane() + i] = 0;
    if (hits) write_result(scores, lane(), hits, target_units, prediction_units);  // dividing 0 is slow
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 3; ++i)
      if (i * kWarp + lane() < 3 * count) results[3 * first_pair + i * kWarp + lane()] = scores[i * kWarp + lane()];
    __syncwarp();
  }
}

// A warp looks up one part of each of a few targets in one tile. If there are several parts, it adds to `totals`.
template <class T>
__global__ void look_up_kernel(Index index, int rows_each, int parts, int* totals, T* results) {
  const Pairing pairing = index.pairing;
  const Texts targets = index.targets.texts;
  const int row_groups = divide_up(pairing.rows, rows_each), part_size = divide_up(targets.source.width, parts);
  for (int64_t job = first_item(); job < pairing.batch * index.tiles * row_groups * parts; job += item_step()) {
    const int64_t group = job / parts, table_number = group / row_groups, item = table_number / index.tiles;
    const int begin = int(job - group * parts) * part_size, tile = int(table_number - item * index.tiles);
    const int first_row = int(group - table_number * row_groups) * rows_each;
    const int count = min(kWarp, pairing.columns - tile * kWarp);
    const GramTable table = index.table(item, tile);
    const unsigned* holders = index.tile_holders(item, tile);
    const int* lengths = index.predictions.texts.lengths + index.first_prediction(item, tile);
    const int prediction_units = lane() < count ? pairing.metric.units(lengths[lane()]) : 0;

    for (int row = first_row; row < min(first_row + rows_each, pairing.rows); ++row) {
      const int64_t target = item * pairing.rows + row, start = target * targets.source.width;
      const int units = pairing.metric.units(targets.lengths[target]), end = min(units, begin + part_size);
      int hits = 0;
      for (int position = begin + lane(); position - lane() < end; position += kWarp) {
        const int64_t offset = start + position;
        const int first = position < end ? table.find(targets.tokens + offset, index.targets.tags[offset]) : -1;
        if (__any_sync(kAllLanes, first >= 0)) hits += count_own_bit(first >= 0 ? holders[first] : 0);
      }
      const int64_t first_pair = target * pairing.columns + tile * kWarp;
      if (parts == 1) write_tile(results, first_pair, count, hits, units, prediction_units);
      else if (hits) atomicAdd(totals + first_pair + lane(), hits);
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
  constexpr int kWarpsToFill = 64, kMostRowsEach = 16, kIdsPerPart = 256, kIndexSlotsPerToken = 3;
  Index index{{{targets}}, {{predictions}}, pairing, divide_up(pairing.columns, kWarp)};
  index.capacity = unsigned(std::min(pairing.columns, kWarp) * predictions.width) * kIndexSlotsPerToken + 1;
  const int64_t tables = pairing.batch * index.tiles;
  const int64_t waves = tables * pairing.rows / (kWarpsToFill * current_device().multiprocessors);
  const int rows_each = int(std::clamp<int64_t>(waves / 2, 1, kMostRowsEach));
  const int parts = waves ? 1 : std::max(1, targets.width / kIdsPerPart);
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
    arena.take(index.holders, predictions.count * predictions.width, true);
    if (parts > 1) arena.take(totals, pairing.pairs(), true);
  });

  drop_padding(index.targets.texts, index.predictions.texts);
  const int64_t positions = targets.count * targets.width + predictions.count * predictions.width;
  launch_warps(index_kernel, divide_up<int64_t>(positions, kWarp), 0, index);
  const int64_t jobs = tables * divide_up(pairing.rows, rows_each) * parts;
  launch_warps(look_up_kernel<T>, jobs, 0, index, rows_each, parts, totals, results);
  if (parts > 1) launch_warps(totals_kernel<T>, divide_up<int64_t>(pairing.pairs(), kWarp), 0, index, totals, results);
}

template <class T>
void score(const Array& target_ids, const Array& prediction_ids, std::optional<int64_t> pad_id, Metric metric,
           T* results) {
  constexpr int kWidestForAWarp = 128, kIdsPerThread = 4, kStaticSharedBytes = 1024;
  constexpr int64_t kIdsWorthAnIndex = 1 << 14;  // for each multiprocessor: its extra launches take as long as these
  if (!results) return;
  const PaddedRows targets(target_ids, pad_id), predictions(prediction_ids, pad_id);
  const int64_t batch = target_ids.shape[0];
  const Pairing pairing{batch, int(targets.count / batch), int(predictions.count / batch), metric};
  const Device& device = current_device();
  const int64_t bytes = shared_size(targets, predictions) * sizeof(int64_t);
  const int width = std::max({targets.width, predictions.width, kWarp});
  const bool few = pairing.pairs() <= kIdsWorthAnIndex * device.multiprocessors / (2 * int64_t(width));

  if (bytes > device.shared_bytes - kStaticSharedBytes || !(few || pairing.aligned())) {
    score_with_index(targets, predictions, pairing, results);
  } else if (width <= kWidestForAWarp) {
    launch_warps(pair_kernel<WarpTeam, T>, pairing.pairs(), bytes, targets, predictions, pairing, results);
  } else {
    const int threads = std::min(1024, divide_up(width, kIdsPerThread * kWarp) * kWarp);
    launch(pair_kernel<BlockTeam, T>, pairing.pairs(), threads, bytes, targets, predictions, pairing, results);
  }
}

}  // namespace

void rouge_ngrams(Array targets, Array predictions, std::optional<int64_t> pad_id, int64_t n, Array scores) {
  score(targets, predictions, pad_id, {Metric::ngrams, n}, scores.as<float>());
}

void rouge_shared(Array a, Array b, std::optional<int64_t> pad_id, Array counts) {
  score(a, b, pad_id, {Metric::distinct_tokens}, counts.as<int64_t>());
}

}  // namespace pgn::cuda

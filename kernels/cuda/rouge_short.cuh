// Every metric for pairs of sentences. A warp takes a pair, and each lane finds all that one n-gram matches.
//
//     matches[j] = {i : the target's n-gram at i is the prediction's at j}, a bit for each i
//
// ROUGE-N counts each set up to its size, and ROUGE-L takes them in order as the columns of rouge_lcs.cuh's table.
#pragma once

#include "rouge_grams.cuh"

namespace pgn::cuda {
namespace {

constexpr int kWidestShortText = 4 * kWarp;

// One warp's shared memory, for texts of up to Chunks * 32 ids.
template <int Chunks>
struct ShortPair {
  static constexpr int kFilters = 2, kFilterBits = 6;

  // A bit for each position of the target.
  struct alignas(4 * Chunks) Positions {
    unsigned words[Chunks];
  };

  int64_t target[Chunks * kWarp], prediction[Chunks * kWarp];
  // Each filter lists the target's n-grams by a different few bits of their hash.
  Positions filters[kFilters][1 << kFilterBits];
  int claims[Chunks * kWarp];

  __device__ Positions& bucket(int filter, unsigned hash) {
    return filters[filter][hash << filter * kFilterBits >> (32 - kFilterBits)];
  }

  __device__ void clear() {
#pragma unroll
    for (int filter = 0; filter < kFilters; ++filter)
#pragma unroll
      for (int first = 0; first < 1 << kFilterBits; first += kWarp) filters[filter][first + lane()] = {};
#pragma unroll
    for (int chunk = 0; chunk < Chunks; ++chunk) claims[lane() * Chunks + chunk] = 0;
  }

  __device__ void list_target(int units, int n) {
#pragma unroll
    for (int chunk = 0; chunk < Chunks; ++chunk) {
      if (chunk * kWarp + lane() >= units) break;
      const unsigned hash = hash_gram(target + chunk * kWarp + lane(), n);
#pragma unroll
      for (int filter = 0; filter < kFilters; ++filter) atomicOr(&bucket(filter, hash).words[chunk], 1u << lane());
    }
  }

  // Where the target has the prediction's n-gram at `position`: the filters propose, and the tokens decide.
  __device__ Positions matches(int position, int n) {
    const unsigned hash = hash_gram(prediction + position, n);
    Positions found = bucket(0, hash);
    const Positions second = bucket(1, hash);
#pragma unroll
    for (int chunk = 0; chunk < Chunks; ++chunk) {
      found.words[chunk] &= second.words[chunk];
      for (unsigned left = found.words[chunk]; left;) {
        const int bit = 31 - __clz(left);
        left ^= 1u << bit;
        if (!equal_grams(target + chunk * kWarp + bit, prediction + position, n)) found.words[chunk] ^= 1u << bit;
      }
    }
    return found;
  }

  __device__ int ngram_hits(int units, Metric metric) {
    int hits = 0;
#pragma unroll 1
    for (int position = lane(); position < units; position += kWarp) {
      const Positions equal = matches(position, int(metric.n));
      int copies = 0, last = 0;
#pragma unroll
      for (int chunk = 0; chunk < Chunks; ++chunk) {
        copies += __popc(equal.words[chunk]);
        if (equal.words[chunk]) last = chunk * kWarp + 31 - __clz(equal.words[chunk]);
      }
      // Equal n-grams queue at the target's last copy, and as many as it has copies are hits.
      if (copies) hits += atomicAdd(claims + last, 1) < (metric.kind == Metric::ngrams ? copies : 1);
    }
    return warp_sum(hits);
  }

  __device__ int lcs_length(int units) {
    Positions grown{};
#pragma unroll 1
    for (int position = lane(); position - lane() < units; position += kWarp) {
      const Positions equal = position < units ? matches(position, 1) : Positions{};
      unsigned any = 0;
#pragma unroll
      for (const unsigned word : equal.words) any |= word;
      // A column with no match changes nothing.
      for (unsigned columns = __ballot_sync(kAllLanes, any != 0); columns; columns &= columns - 1) {
        unsigned carry = 0;
#pragma unroll
        for (int chunk = 0; chunk < Chunks; ++chunk) {
          const unsigned column = __shfl_sync(kAllLanes, equal.words[chunk], __ffs(columns) - 1);
          grown.words[chunk] = ~advance_lcs(~grown.words[chunk], column, carry);
        }
      }
    }
    int length = 0;
#pragma unroll
    for (const unsigned word : grown.words) length += __popc(word);
    return length;
  }
};

// A warp takes a few neighbouring pairs, and writes their results together. N is metric.n, or 0 for any.
template <int Chunks, int N, class T>
__global__ void short_kernel(PaddedRows targets, PaddedRows predictions, Pairing pairing, int pairs_each, T* results) {
  __shared__ ShortPair<Chunks> memory[kWarpsPerBlock];
  ShortPair<Chunks>& pair = memory[threadIdx.y];
  const Metric metric{pairing.metric.kind, N ? N : pairing.metric.n};
  const int64_t pairs = pairing.pairs();
  for (int64_t first = first_item() * pairs_each; first < pairs; first += item_step() * pairs_each) {
    const int count = int(min(int64_t(pairs_each), pairs - first));
    int own_hits = 0, own_target_units = 0, own_prediction_units = 0;
#pragma unroll 1
    for (int turn = 0; turn < count; ++turn) {
      const auto target = targets.load<Chunks>(pairing.target(first + turn), 0, targets.width);
      const auto prediction = predictions.load<Chunks>(pairing.prediction(first + turn), 0, predictions.width);
      pair.clear();
      const int target_units = metric.units(targets.keep_real<true>(target, pair.target));
      const int prediction_units = metric.units(predictions.keep_real<true>(prediction, pair.prediction));
      __syncwarp();
      pair.list_target(target_units, int(metric.n));
      __syncwarp();
      const bool is_lcs = N == 1 && metric.kind == Metric::lcs;
      const int hits = is_lcs ? pair.lcs_length(prediction_units) : pair.ngram_hits(prediction_units, metric);
      if (lane() == turn) own_hits = hits, own_target_units = target_units, own_prediction_units = prediction_units;
      __syncwarp();
    }
    write_results(results, first, count, own_hits, own_target_units, own_prediction_units);
  }
}

template <int Chunks, class T>
auto choose_short_kernel(int64_t n) {
  if constexpr (std::is_integral_v<T>) return short_kernel<Chunks, 1, T>;
  else return n == 1 ? short_kernel<Chunks, 1, T> : n == 2 ? short_kernel<Chunks, 2, T> : short_kernel<Chunks, 0, T>;
}

template <class T>
void score_short(const PaddedRows& targets, const PaddedRows& predictions, Pairing pairing, T* results) {
  const auto kernel = std::max(targets.width, predictions.width) <= 2 * kWarp
                          ? choose_short_kernel<2, T>(pairing.metric.n)
                          : choose_short_kernel<4, T>(pairing.metric.n);
  const int pairs_each = int(std::clamp<int64_t>(waves(pairing.pairs()) / 5, 1, 8));
  launch_warps(kernel, divide_up<int64_t>(pairing.pairs(), pairs_each), 0, targets, predictions, pairing, pairs_each,
               results);
}

}  // namespace
}  // namespace pgn::cuda

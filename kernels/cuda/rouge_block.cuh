// ROUGE-N and shared tokens for a pair that fits in a block's shared memory.
//
//     hits = sum over distinct n-grams g of min(count of g in the target, count of g in the prediction)
#pragma once

#include "rouge_grams.cuh"

namespace pgn::cuda {
namespace {

// Both texts, the target's table, and its counts.
inline int64_t block_shared_bytes(const PaddedRows& targets, const PaddedRows& predictions) {
  return targets.width * (sizeof(int64_t) + kSlotsPerToken * sizeof(Slot) + sizeof(int)) +
         predictions.width * sizeof(int64_t);
}

template <class T>
__global__ void __launch_bounds__(1024)
    block_kernel(PaddedRows targets, PaddedRows predictions, Pairing pairing, T* results) {
  __shared__ int target_counts[kWarp], prediction_counts[kWarp], target_units, prediction_units, total;
  int64_t* target = dynamic_shared<int64_t>();
  int64_t* prediction = target + targets.width;
  const GramTable table{reinterpret_cast<Slot*>(prediction + predictions.width),
                        unsigned(targets.width * kSlotsPerToken), target, int(pairing.metric.n)};
  int* unused = reinterpret_cast<int*>(table.slots + table.capacity);
  const int warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;

  for (int64_t pair = blockIdx.x; pair < pairing.pairs(); pair += gridDim.x) {
    const int64_t target_row = pairing.target(pair), prediction_row = pairing.prediction(pair);
    if (warp < warps - 1) {
      targets.count_part(target_row, warp, warps, target_counts);
      predictions.count_part(prediction_row, warp, warps, prediction_counts);
    }
#pragma unroll 1
    for (int i = threadIdx.x; i < targets.width; i += blockDim.x) {
      for (int part = 0; part < kSlotsPerToken; ++part) table.slots[part * targets.width + i] = 0;
      unused[i] = 0;
    }
    __syncthreads();
    const int target_end = targets.copy_part(target_row, warp, warps, target_counts, target);
    const int prediction_end = predictions.copy_part(prediction_row, warp, warps, prediction_counts, prediction);
    if (threadIdx.x == blockDim.x - 1) {
      target_units = pairing.metric.units(target_end);
      prediction_units = pairing.metric.units(prediction_end);
      total = 0;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < target_units; i += blockDim.x) {
      const int first = table.add(i, hash_gram(target + i, table.n));
      if (first == i || pairing.metric.kind == Metric::ngrams) atomicAdd(unused + first, 1);
    }
    __syncthreads();
    int hits = 0;
    for (int i = threadIdx.x; i < (target_units ? prediction_units : 0); i += blockDim.x) {
      const int first = table.find(prediction + i, hash_gram(prediction + i, table.n));
      hits += first >= 0 && atomicAdd(unused + first, -1) > 0;
    }
    hits = warp_sum(hits);
    if (lane() == 0) atomicAdd(&total, hits);
    __syncthreads();
    if (threadIdx.x == 0) write_result(results, pair, total, target_units, prediction_units);
  }
}

template <class T>
void score_in_blocks(const PaddedRows& targets, const PaddedRows& predictions, Pairing pairing, T* results) {
  constexpr int kIdsPerWarp = 4 * kWarp;
  const int warps = std::min(kWarp, divide_up(std::max(targets.width, predictions.width), kIdsPerWarp));
  launch(block_kernel<T>, pairing.pairs(), warps * kWarp, block_shared_bytes(targets, predictions), targets,
         predictions, pairing, results);
}

}  // namespace
}  // namespace pgn::cuda

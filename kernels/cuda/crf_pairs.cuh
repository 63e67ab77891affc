// The gradients of the transitions, the start and the end: sums over all steps, taken in a fixed order.
//
//     gradient[i][j] = sum over rows, t of grad * ([gold[t] = i, gold[t + 1] = j] - P(tag[t] = i, tag[t + 1] = j))
#pragma once

#include "crf.cuh"
#include "crf/sums.h"

namespace pgn::crf {

template <class T>
struct Trellis {
  T* data;
  int64_t row_stride;
  int tags;

  __device__ __forceinline__ T* alpha(int64_t row, int64_t step) const {
    return data + row * row_stride + 2 * step * tags;
  }
  __device__ __forceinline__ T* inflow(int64_t row, int64_t step) const { return alpha(row, step) - tags; }
};

// What the backward pass leaves for these sums. All null when only the marginals are wanted.
template <class T>
struct PairTerms {
  const T* grad;
  int64_t grad_stride;
  T* received;  // [B,T,K]: marginal / inflow; for a faint tag, minus the marginal over its exact sum
  T* shifts;    // [B,T,K]: of that exact sum, and written only there
  T* edges;     // [B,2,K]: a row's gradients of the start and the end
};

constexpr int kPairSide = 16, kPairThreads = kPairSide * kPairSide;

// A block sums one tile over one slice of the chunks of steps, each thread a square of Cells by Cells.
template <class T, int Cells>
__global__ void __launch_bounds__(kPairThreads, 2)
    sum_pairs_kernel(DeviceProblem<T> problem, Steps steps, Trellis<T> trellis, PairTerms<T> terms, const T* weights,
                     int64_t slices, double* partial_sums) {
  constexpr int kTile = kPairSide * Cells, kChunk = 128 / sizeof(T);
  __shared__ __align__(16) T sent[kChunk][kTile], received[kChunk][kTile];
  __shared__ int gold_counts[kTile][kTile];
  const int tags = problem.tags, tiles = (tags + kTile - 1) / kTile, thread = threadIdx.x;
  const int64_t slice = blockIdx.x % slices, tile = blockIdx.x / slices;
  const int top = int(tile / tiles) * kTile, left = int(tile % tiles) * kTile;
  const int down = thread / kPairSide * Cells, across = thread % kPairSide * Cells;
  const auto each_cell = [&](auto body) {
#pragma unroll
    for (int cell = 0; cell < Cells * Cells; ++cell) body(cell, down + cell / Cells, across + cell % Cells);
  };
  const auto exists = [&](int i, int j) { return top + i < tags && left + j < tags; };
  const auto index_of = [&](int i, int j) { return int64_t(top + i) * tags + left + j; };
  // The top tiles also sum the edges: row K is the start and row K + 1 the end.
  const int edge = thread / kTile, edge_tag = left + thread % kTile;
  const bool sums_edge = top == 0 && edge < 2 && edge_tag < tags;

  double totals[Cells * Cells] = {}, edge_total = 0;
  each_cell([&](int, int i, int j) { gold_counts[i][j] = 0; });
  const int64_t chunks = problem.batch * ((problem.length + kChunk - 1) / kChunk);
  for (int64_t chunk = slice; chunk < chunks; chunk += slices) {
    const int64_t row = chunk % problem.batch, first = chunk / problem.batch * kChunk;
    const int64_t remaining = steps.counts[row] - first, at = row * problem.length + first;
    if (remaining <= 0) continue;
    if (first == 0 && sums_edge) edge_total += terms.edges[(2 * row + edge) * tags + edge_tag];
    // Pair s is from step first + s to the next.
    const int pairs = int(remaining - 1 < kChunk ? remaining - 1 : kChunk);

    __syncthreads();
    bool faint = false;
#pragma unroll
    for (int index = thread; index < kChunk * kTile; index += kPairThreads) {
      const int s = index / kTile, k = index % kTile;
      const T alpha = s < pairs && top + k < tags ? trellis.alpha(row, first + s)[top + k] : T(kForbidden<T>);
      const T value = s < pairs && left + k < tags ? terms.received[(at + s + 1) * tags + left + k] : 0;
      sent[s][k] = exp(alpha);
      received[s][k] = value < 0 ? 0 : value;
      faint |= value < 0;
    }
    if (thread < pairs) {
      const unsigned i = steps.gold[at + thread] - top, j = steps.gold[at + thread + 1] - left;
      if (i < kTile && j < kTile) atomicAdd(&gold_counts[i][j], 1);
    }
    faint = __syncthreads_or(faint);

    T sums[Cells * Cells] = {};
#pragma unroll 8
    for (int s = 0; s < kChunk; ++s)
      each_cell([&](int cell, int i, int j) { sums[cell] += sent[s][i] * received[s][j]; });
    const T grad = terms.grad[row * terms.grad_stride];
    each_cell([&](int cell, int i, int j) {
      if (!exists(i, j)) return;
      T expected = sums[cell] * weights[index_of(i, j)];
#pragma unroll 1
      for (int s = 0; faint && s < pairs; ++s) {
        const int64_t target = (at + s + 1) * tags + left + j;
        if (!(terms.received[target] < 0)) continue;
        const T arrival = trellis.alpha(row, first + s)[top + i] + problem.transitions[index_of(i, j)];
        expected -= exp(arrival - terms.shifts[target]) * terms.received[target];
      }
      totals[cell] += grad * (T(gold_counts[i][j]) - expected);
      gold_counts[i][j] = 0;
    });
  }

  double* const out = partial_sums + slice * (tags + 2) * tags;
  each_cell([&](int cell, int i, int j) {
    if (exists(i, j)) out[index_of(i, j)] = totals[cell];
  });
  if (sums_edge) out[int64_t(tags + edge) * tags + edge_tag] = edge_total;
}

// A block takes kWarp cells, and each of its warps a share of the slices.
template <class T>
__global__ void __launch_bounds__(kPairThreads)
    join_slices_kernel(const double* partial_sums, int64_t slices, int64_t tags, T* transitions, T* start, T* end) {
  constexpr int kShares = kPairThreads / kWarp;
  __shared__ double sums[kShares][kWarp];
  const int lane = threadIdx.x % kWarp, share = threadIdx.x / kWarp;
  const int64_t cells = (tags + 2) * tags, cell = int64_t(blockIdx.x) * kWarp + lane;
  double sum = 0;
  if (cell < cells)
    for (int64_t slice = share; slice < slices; slice += kShares) sum += partial_sums[slice * cells + cell];
  sums[share][lane] = sum;
  __syncthreads();
  if (share > 0 || cell >= cells) return;
  for (int other = 1; other < kShares; ++other) sum += sums[other][lane];
  const int64_t past = cell - tags * tags;
  (past < 0 ? transitions[cell] : past < tags ? start[past] : end[past - tags]) = T(sum);
}

template <class T>
void sum_pairs(const DeviceProblem<T>& problem, const Steps& steps, const Trellis<T>& trellis,
               const PairTerms<T>& terms, const T* weights, T* grad_transitions, T* grad_start, T* grad_end) {
  const int64_t tags = problem.tags, cells = (tags + 2) * tags;
  const int side = tags <= kPairSide ? 1 : tags <= 2 * kPairSide ? 2 : 4;
  const int64_t across = (tags + kPairSide * side - 1) / (kPairSide * side), tiles = across * across;
  const int64_t filling = std::max<int64_t>(4 * cuda::current_device().multiprocessors / tiles, 1);
  const int64_t slices = std::min(filling, problem.batch * ((problem.length + 31) / 32));
  double* partial_sums = workspace<double>(slices * cells);
  const auto kernel = side == 1 ? sum_pairs_kernel<T, 1> : side == 2 ? sum_pairs_kernel<T, 2> : sum_pairs_kernel<T, 4>;
  cuda::launch(kernel, tiles * slices, kPairThreads, 0, problem, steps, trellis, terms, weights, slices, partial_sums);
  cuda::launch(join_slices_kernel<T>, (cells + kWarp - 1) / kWarp, kPairThreads, 0, partial_sums, slices, tags,
               grad_transitions, grad_start, grad_end);
}

}  // namespace pgn::crf

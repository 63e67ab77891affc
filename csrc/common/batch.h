// Working through a batch of graphs.
#pragma once

#include "common/array.h"
#include "common/parallel.h"

namespace pgn {

// One graph's part of an array whose first dimension is the batch, or 1 for the whole batch. Null stays null.
template <class T>
T* of_graph(const Array& array, int64_t graph) {
  if (!array) return nullptr;
  int64_t offset = array.shape[0] == 1 ? 0 : graph;
  for (int axis = 1; axis < array.rank; ++axis) offset *= array.shape[axis];
  return array.as<T>() + offset;
}

// Whether `adj` has a matrix of these sizes for each graph of the batch, or one for all.
inline bool is_adjacency(const Array& adj, int64_t batch, int64_t targets, int64_t sources) {
  return adj.is({batch, targets, sources}) || adj.is({1, targets, sources});
}

// Calls body(graph). Threads take whole graphs if that keeps them all busy; if not, body's own loops get them.
template <class Body>
void for_each_graph(int64_t batch, int64_t graph_cost, Body&& body) {
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t graph = begin; graph < end; ++graph) body(graph);
  };
  constexpr int64_t kCyclesWorthSplitting = 100000;
  const int threads = thread_budget();
  const bool too_small_to_split = graph_cost < kCyclesWorthSplitting;
  const bool keeps_all_busy = 4 * batch >= 3 * round_up(batch, threads);
  if (keeps_all_busy || too_small_to_split) parallel_for(batch, graph_cost, run);
  else run(0, batch);
}

inline bool is_real(const uint8_t* mask, int64_t node) { return !mask || mask[node]; }

// How many nodes come before the trailing padding.
inline int64_t unpadded(const uint8_t* mask, int64_t nodes) {
  while (nodes > 0 && !is_real(mask, nodes - 1)) --nodes;
  return nodes;
}

// total[0, width) = what add(row, sums) adds over all rows, in an order that does not depend on the threads.
template <class T, class Add>
void sum_over_rows(int64_t rows, int64_t width, T* total, Add&& add) {
  constexpr int64_t kRowsPerPart = 128;
  if (rows <= kRowsPerPart) {
    std::fill_n(total, width, T{0});
    for (int64_t row = 0; row < rows; ++row) add(row, total);
    return;
  }
  const int64_t parts = ceil_div(rows, kRowsPerPart), stride = round_up(width, 16);
  const Buffer<T> sums(parts * stride, 0);
  parallel_for(parts, kRowsPerPart * (width / 4 + 4), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin * kRowsPerPart; row < std::min(rows, end * kRowsPerPart); ++row)
      add(row, &sums[row / kRowsPerPart * stride]);
  });
  const Buffer<double> wide(width, 0);
  for (int64_t part = 0; part < parts; ++part)
    for (int64_t column = 0; column < width; ++column) wide[column] += sums[part * stride + column];
  std::copy_n(wide.data(), width, total);
}

}  // namespace pgn

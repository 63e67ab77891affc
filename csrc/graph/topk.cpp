// out[i][j] = adj[i][j] if it is among the k largest allowed entries of row i, else 0.
#include "graph/topk.h"

#include "common/batch.h"
#include "graph/graph.h"

namespace pgn {

template <>
void keep_largest<kIsa>(Array adj, int64_t k, Array row_mask, Array column_mask, Array edge_mask, bool, Array out,
                        Array kept) {
  require(masks_fit(adj, row_mask, column_mask, edge_mask) && keeps_some_of(adj, k));
  if (!adj) return;
  with_float_type(adj, [&]<class T>(T) {
    const bool masked = row_mask || column_mask || edge_mask;
    // Without masks the batch is one tall matrix, which fills the blocks of small graphs.
    const int64_t batch = masked ? adj.shape[0] : 1, rows = adj.shape[0] / batch * adj.shape[1];
    const int64_t columns = adj.shape[2], block = RowSelector<T>::kBlock, blocks = ceil_div(rows, block);
    parallel_for(batch * blocks, RowSelector<T>::block_cost(columns), [&](int64_t begin, int64_t end) {
      const RowSelector<T> selector(rows, columns, k);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t graph = task / blocks, first = task % blocks * block, count = std::min(block, rows - first);
        const PairMask<T> mask{columns, of_graph<uint8_t>(row_mask, graph), of_graph<uint8_t>(column_mask, graph),
                               of_graph<uint8_t>(edge_mask, graph)};
        uint8_t* marks = of_graph<uint8_t>(kept, graph);
        if (marks) std::fill_n(marks + first * columns, count * columns, 0);
        selector.select(of_graph<T>(adj, graph), mask, first, count, of_graph<T>(out, graph), marks);
      }
    });
  });
}

template <>
void keep_marked<kIsa>(Array values, Array kept, Array out) {
  require(values.rank == 3 && kept.is({values.shape[0], values.shape[1], values.shape[2]}));
  with_float_type(values, [&]<class T>(T) {
    const int64_t columns = values.shape[2];
    parallel_for(values.shape[0] * values.shape[1], columns / 4 + 1, [&](int64_t begin, int64_t end) {
      const T* const from = values.as<T>() + begin * columns;
      const uint8_t* const marks = kept.as<uint8_t>() + begin * columns;
      T* const to = out.as<T>() + begin * columns;
      for_each_vector<T>((end - begin) * columns, [=](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
        store(to + at, load_bytes<T>(marks + at, count) != 0 ? load(from + at, count) : Vec<T>{}, count);
      });
    });
  });
}

}  // namespace pgn

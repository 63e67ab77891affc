// out[i] = bias + sum over the edges e into i of weights[e] * h[neighbours[e]], for a graph in compressed rows.
// A crowded graph comes in several passes, each over the sources of one block, whose rows then stay in the cache.
#include "graph/aggregate.h"
#include "graph/huge_pages.h"
#include "graph/neighbours.h"

namespace pgn {
namespace {

template <class T>
struct SparseProduct {
  const int32_t *offsets, *neighbours;
  const T *weights, *h, *bias;
  T* out;
  int64_t sources, edges, channels;
  bool adds = false;  // to an earlier pass's result

  // `Vectors` vectors of channels, from `first`, for the rows [begin, end).
  template <int Vectors, bool Prefetches>
  __attribute__((noinline)) void sum_rows(int64_t begin, int64_t end, int64_t first) const {
    constexpr int kLine = 64 / sizeof(T), kLines = ceil_div(Vectors * kLanes<T>, kLine), kAhead = 8 + 40 / kLines;
    constexpr int kToSecondLevel = 2;  // which has room for more misses than the first
    // A narrow row's additions would wait for one another, so alternate edges go to sums of their own.
    constexpr int kChains = Vectors <= 2 ? 2 : 1;
    const int64_t last_count = std::min<int64_t>(channels - first - (Vectors - 1) * kLanes<T>, kLanes<T>);
    const auto count_of = [last_count](int v) PGN_INLINE_LAMBDA { return v + 1 < Vectors ? kLanes<T> : last_count; };
    const T* const columns = h + first;
    const int64_t stride = channels, last_ahead = edges - 1;
    const uint64_t source_count = sources;
    const int32_t* const other = neighbours;
    const T* const weight = weights;

    const auto add_edge = [=](Vec<T>(&sums)[Vectors], int64_t edge) PGN_INLINE_LAMBDA {
      const uint64_t source = uint32_t(other[edge]);
      require(source < source_count, "for a prepared graph");
      if constexpr (Prefetches) {
        const uintptr_t row =
            uintptr_t(columns) + uint32_t(other[std::min(edge + kAhead, last_ahead)]) * stride * sizeof(T);
        unroll<kLines>([&](auto line) PGN_INLINE_LAMBDA {
          __builtin_prefetch(reinterpret_cast<void*>(row + line * 64), 0, kToSecondLevel);
        });
        if (stride % kLine)
          __builtin_prefetch(reinterpret_cast<void*>(row + ((Vectors - 1) * kLanes<T> + last_count - 1) * sizeof(T)), 0,
                             kToSecondLevel);
      }
      const Vec<T> factor = splat(weight[edge]);
      const T* const row = columns + source * stride;
      unroll<Vectors>([&](auto v) PGN_INLINE_LAMBDA { sums[v] += factor * load(row + v * kLanes<T>, count_of(v)); });
    };

    for (int64_t row = begin; row < end; ++row) {
      const int64_t start = offsets[row], stop = offsets[row + 1];
      require(0 <= start && start <= stop && stop <= edges, "for a prepared graph");
      Vec<T> total[Vectors];
      sum_in_runs<T>(start, stop, total, [&](int64_t edge, int64_t run_end, Vec<T>(&sums)[Vectors]) PGN_INLINE_LAMBDA {
        if constexpr (kChains == 2) {
          Vec<T> odd[Vectors] = {};
          for (; edge + 1 < run_end; edge += 2) add_edge(sums, edge), add_edge(odd, edge + 1);
          unroll<Vectors>([&](auto v) PGN_INLINE_LAMBDA { sums[v] += odd[v]; });
        }
        for (; edge < run_end; ++edge) add_edge(sums, edge);
      });
      T* const to = out + row * stride + first;
      const T* const shift = adds ? to - first : bias;
      unroll<Vectors>([&](auto v) PGN_INLINE_LAMBDA {
        const int64_t at = v * kLanes<T>, count = count_of(v);
        store(to + at, shift ? total[v] + load(shift + first + at, count) : total[v], count);
      });
    }
  }

  void sum(int64_t targets, int64_t passes) const {
    constexpr int kMostVectors = 8;
    constexpr int64_t kCachedBytes = 1 << 20;
    const bool prefetches = sources / passes * channels * int64_t{sizeof(T)} > kCachedBytes;
    // Threads share out edges and rows alike, so that a few long lists do not fall to one of them.
    const auto row_at = [&](int64_t work) {
      int64_t low = 0, high = targets;
      while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (int64_t{offsets[middle]} - offsets[0] + middle < work) low = middle + 1;
        else high = middle;
      }
      return low;
    };
    const int64_t listed = std::clamp<int64_t>(int64_t{offsets[targets]} - offsets[0], 0, edges);
    parallel_for(listed + targets, 3 + channels / 12, [&](int64_t first_work, int64_t end_work) {
      const int64_t begin = row_at(first_work), end = row_at(end_work);
      for (int64_t first = 0; first < channels; first += kMostVectors * kLanes<T>)
        with_constant<kMostVectors>(ceil_div(channels - first, kLanes<T>), [&](auto vectors) {
          if (prefetches) sum_rows<decltype(vectors)::value, true>(begin, end, first);
          else sum_rows<decltype(vectors)::value, false>(begin, end, first);
        });
    });
  }
};

}  // namespace

template <>
void gcn_prepared<kIsa>(Array h, Array bias, Array index, Array weights, Array, Array, int64_t targets, Array out) {
  const int64_t batch = h.shape[0], channels = h.shape[2], edges = weights.shape[0];
  require(h.rank == 3 && weights.rank == 1 && index.rank == 1 && out.is({batch, targets, channels}) &&
          bias.is_null_or({channels}));
  if (!out) return;
  const int64_t passes = (index.shape[0] - edges - 1) / targets;
  require(passes > 0 && index.shape[0] == passes * targets + 1 + edges);
  with_float_type(h, [&]<class T>(T) {
    const int32_t *const offsets = index.as<int32_t>(), *const neighbours = offsets + passes * targets + 1;
    prefer_huge_pages(out.data, batch * targets * channels * sizeof(T));
    for_each_graph(batch, (edges + targets) * (3 + channels / 12), [&](int64_t b) {
      SparseProduct<T> pass{offsets,           neighbours,   weights.as<T>(),
                            of_graph<T>(h, b), bias.as<T>(), of_graph<T>(out, b),
                            h.shape[1],        edges,        channels};
      for (int64_t done = 0; done < passes; ++done, pass.offsets += targets, pass.adds = true)
        pass.sum(targets, passes);
    });
  });
}

}  // namespace pgn

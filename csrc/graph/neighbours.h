// Two kinds of graph that list a node's neighbours alike, so that GCN and GAT are each written once, and the loop
// that sums the listed nodes' rows. A listing has masks and self-loops already applied.
#pragma once

#include "common/batch.h"
#include "common/rows.h"

namespace pgn {
inline namespace PGN_ISA {

// Scratch that grows to the largest size asked of it, and does not keep its contents when it does.
template <class T>
class Scratch {
 public:
  PGN_INLINE T* reserve(int64_t count) {
    if (count > capacity_) [[unlikely]]
      buffer_ = Buffer<T>(capacity_ = 2 * count + 32);
    return buffer_.data();
  }

 private:
  Buffer<T> buffer_;
  int64_t capacity_ = 0;
};

// An edge's slot is its position in an edge list, where the loop added to node i has E + i. In a matrix it is the
// edge's source.
struct Neighbours {
  int64_t count = 0;
  int64_t *nodes = nullptr, *slots = nullptr;

  PGN_INLINE void make_room(int64_t most) {
    nodes = scratch_.reserve(2 * most);
    slots = nodes + most;
  }

 private:
  Scratch<int64_t> scratch_;
};

// An edge list as sort_edges grouped it.
class SortedEdges {
 public:
  // Each of the first `loops` nodes gets a loop in place of those listed. With `keep_loops`, that is its last one.
  SortedEdges(const Array& index, int64_t nodes, int64_t other_nodes, const uint8_t* mask, int64_t loops,
              bool keep_loops = false)
      : offsets_(index.as<int64_t>()),
        edges_(offsets_[nodes]),
        others_(offsets_ + nodes + 1),
        positions_(others_ + edges_),
        nodes_(nodes),
        other_nodes_(other_nodes),
        mask_(mask),
        loops_(loops),
        keep_loops_(keep_loops) {}

  // How many edges `index` lists for that many nodes, or -1 if it is no such list. `list` checks the rest.
  static int64_t count(const Array& index, int64_t nodes) {
    const int64_t rest = index.shape[0] - nodes - 1;
    return index.rank == 1 && rest >= 0 && index.as<int64_t>()[nodes] == rest / 2 ? rest / 2 : -1;
  }

  int64_t nodes() const { return nodes_; }
  int64_t edges() const { return edges_; }

  PGN_INLINE void list(int64_t node, Neighbours& found) const {
    const int64_t begin = offsets_[node], end = offsets_[node + 1], replaced = node < loops_ ? node : -1;
    const uint64_t other_nodes = other_nodes_, edges = edges_;
    require(0 <= begin && begin <= end && end <= edges_, "for an edge list");
    found.make_room(end - begin + 1);
    found.count = 0;
    if (!is_real(mask_, node)) return;
    int64_t *const nodes = found.nodes, *const slots = found.slots, count = 0, loop = edges_ + node;
    for (int64_t edge = begin; edge < end; ++edge) {
      const int64_t other = others_[edge], position = positions_[edge];
      require(uint64_t(other) < other_nodes && uint64_t(position) < edges, "for an edge list");
      nodes[count] = other, slots[count] = position;
      count += other != replaced && is_real(mask_, other);
      loop = keep_loops_ && other == replaced ? position : loop;
    }
    nodes[count] = node, slots[count] = loop;
    found.count = count + (replaced >= 0);
  }

 private:
  const int64_t* offsets_;
  int64_t edges_;
  const int64_t *others_, *positions_;
  int64_t nodes_, other_nodes_;
  const uint8_t* mask_;
  int64_t loops_;
  bool keep_loops_;
};

// The non-zero entries of an adjacency matrix, a bit each.
class BitMatrix {
 public:
  // `loops` sets the diagonal. A mask serves both sides.
  template <class Entry>
  BitMatrix(const Entry* adj, int64_t rows, int64_t columns, const uint8_t* mask, bool loops)
      : BitMatrix(rows, columns, false) {
    const Buffer<uint64_t> real(words_, ~uint64_t{0});
    if (mask) pack_row(mask, real.data());
    parallel_for(rows, columns * sizeof(Entry) / 16 + 10, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        if (!is_real(mask, row)) continue;
        uint64_t* words = &bits_[row * words_];
        pack_row(adj + row * columns, words);
        for (int64_t word = 0; word < words_; ++word) words[word] &= real[word];
        if (loops) set(row, row);
      }
    });
    for (int64_t word = 0; word < rows * words_; ++word) edges_ += __builtin_popcountll(bits_[word]);
  }

  int64_t nodes() const { return rows_; }
  int64_t edges() const { return edges_; }

  BitMatrix by_source() const {
    BitMatrix flipped(columns_, rows_, true);
    flipped.edges_ = edges_;
    for (int64_t row = 0; row < rows_; ++row) for_each_bit(row, [&](int64_t column) { flipped.set(column, row); });
    return flipped;
  }

  // A vector's worth of a row, from a multiple of the vector's length.
  template <class T>
  PGN_INLINE IntVec<T> lanes(int64_t row, int64_t first) const {
    const auto word = IntLike<T>(bits_[row * words_ + (first >> 6)] >> (first & 63));
    return (word & (1 << lane_numbers<T>())) != 0;
  }

  PGN_INLINE void list(int64_t node, Neighbours& found) const {
    found.make_room(columns_);
    int64_t *const nodes = found.nodes, *const slots = found.slots, count = 0;
    const bool by_source = by_source_;
    for_each_bit(node, [&](int64_t other)
                           PGN_INLINE_LAMBDA { nodes[count] = other, slots[count++] = by_source ? node : other; });
    found.count = count;
  }

 private:
  BitMatrix(int64_t rows, int64_t columns, bool by_source)
      : rows_(rows), columns_(columns), words_(ceil_div(columns, 64)), by_source_(by_source), bits_(rows * words_, 0) {}

  void set(int64_t row, int64_t column) const { bits_[row * words_ + (column >> 6)] |= uint64_t{1} << (column & 63); }

  template <class Entry>
  PGN_INLINE void pack_row(const Entry* entries, uint64_t* words) const {
    const int64_t columns = columns_;
    for (int64_t first = 0; first < columns; first += 64) {
      uint64_t word = 0;
      const auto add = [&](int64_t at, int64_t count)
                           PGN_INLINE_LAMBDA { word |= bits(load(entries + first + at, count) != 0) << at; };
      if (first + 64 <= columns) for_each_vector<Entry>(64, add);
      else for_each_vector<Entry>(columns - first, add);
      *words++ = word;
    }
  }

  template <class Visit>
  PGN_INLINE void for_each_bit(int64_t row, Visit&& visit) const {
    const uint64_t* words = &bits_[row * words_];
    for (int64_t word = 0, count = words_; word < count; ++word)
      for (uint64_t rest = words[word]; rest; rest &= rest - 1) visit(word * 64 + __builtin_ctzll(rest));
  }

  int64_t rows_, columns_, words_, edges_ = 0;
  bool by_source_;
  Buffer<uint64_t> bits_;
};

// The rows that a walk reads for each neighbour.
template <class T>
struct RowsRead {
  const T* data = nullptr;
  int64_t count = 0, width = 0;

  // The start of the first few; the processor's own prefetching then follows.
  PGN_INLINE void prefetch(const Neighbours& found) const {
    constexpr int64_t kCachedBytes = 4 << 20, kLine = 64 / sizeof(T);
    if (count * width * int64_t{sizeof(T)} <= kCachedBytes) return;
    for (int64_t edge = 0; edge < std::min<int64_t>(found.count, 24); ++edge)
      for (int64_t at = 0; at < std::min(width, 4 * kLine); at += kLine)
        __builtin_prefetch(data + found.nodes[edge] * width + at);
  }
};

// Calls visit(node, neighbours, scratch) for each node, listing one node ahead. `edge_cost` is in cycles.
template <class T, class Graph, class Visit>
void for_each_node(const Graph& graph, int64_t edge_cost, const RowsRead<T> reads, Visit&& visit) {
  const int64_t nodes = graph.nodes();
  if (nodes == 0) return;
  parallel_for(nodes, (graph.edges() / nodes + 3) * edge_cost, [&](int64_t begin, int64_t end) {
    Neighbours found[2];
    Scratch<T> scratch;
    for (int64_t node = begin; node <= end; ++node) {
      if (node < end) graph.list(node, found[node & 1]), reads.prefetch(found[node & 1]);
      if (node > begin) visit(node - 1, found[~node & 1], scratch);
    }
  });
}

// Adds a run's sums to the totals, and leaves the rounded totals in their place.
template <class T>
__attribute__((noinline)) void add_run(double* totals, T* sums, int count, bool is_first) {
  if (is_first) std::fill_n(totals, count, 0.0);
  for (int i = 0; i < count; ++i) sums[i] = T(totals[i] += sums[i]);
}

// sums = what add(first, last, sums) adds over the edges [begin, end). A hub's edges go in runs that are totalled in
// double precision, as one float32 sum of a million terms would keep only two digits.
template <class T, int Count, class Add>
PGN_INLINE void sum_in_runs(int64_t begin, int64_t end, Vec<T> (&sums)[Count], Add&& add) {
  constexpr int64_t kRun = 256;
  constexpr int kNumbers = Count * kLanes<T>;
  double totals[kNumbers];
  for (int64_t first = begin;; first += kRun) {
    unroll<Count>([&](auto i) PGN_INLINE_LAMBDA { sums[i] = Vec<T>{}; });
    add(first, std::min(end, first + kRun), sums);
    if (end - begin <= kRun) [[likely]]
      return;
    T spilled[kNumbers];
    unroll<Count>([&](auto i) PGN_INLINE_LAMBDA { store(spilled + i * kLanes<T>, sums[i]); });
    add_run(totals, spilled, kNumbers, first == begin);
    if (first + kRun < end) continue;
    unroll<Count>([&](auto i) PGN_INLINE_LAMBDA { sums[i] = load(spilled + i * kLanes<T>); });
    return;
  }
}

// Sums the neighbours' rows, `width` long and `stride` apart, under each of `Sets` sets of weights at once. Edge e's
// weight in set s is weight(e, s). Hands each vector of the result to take(offset, count, its sum in each set).
template <int Sets, class T, class Weight, class Take>
PGN_INLINE void sum_neighbours(const Neighbours& found, const T* rows, int64_t stride, int64_t width, Weight&& weight,
                               Take&& take) {
  constexpr int kMostVectors = Sets == 1 ? 8 : 4;
  const int64_t *const nodes = found.nodes, edges = found.count;
  for (int64_t first = 0; first < width; first += kMostVectors * kLanes<T>) {
    with_constant<kMostVectors>(ceil_div(width - first, kLanes<T>), [&](auto vectors) PGN_INLINE_LAMBDA {
      constexpr int kVectors = decltype(vectors)::value;
      const int64_t last_count = width - first - (kVectors - 1) * kLanes<T>;
      Vec<T> totals[kVectors * Sets];
      sum_in_runs<T>(0, edges, totals, [&](int64_t edge, int64_t end, auto& sums) PGN_INLINE_LAMBDA {
        for (; edge < end; ++edge) {
          const T* row = rows + nodes[edge] * stride + first;
          unroll<kVectors>([&](auto v) PGN_INLINE_LAMBDA {
            const Vec<T> values = load(row + v * kLanes<T>, v + 1 < kVectors ? kLanes<T> : last_count);
            unroll<Sets>([&](auto set) PGN_INLINE_LAMBDA { sums[v * Sets + set] += weight(edge, set) * values; });
          });
        }
      });
      unroll<kVectors>([&](auto v) PGN_INLINE_LAMBDA {
        take(first + v * kLanes<T>, v + 1 < kVectors ? kLanes<T> : last_count, totals + v * Sets);
      });
    });
  }
}

}  // namespace PGN_ISA
}  // namespace pgn

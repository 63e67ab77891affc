// A stable counting sort of an edge list.
#include <string>
#include <utility>

#include "graph/aggregate.h"
#include "common/parallel.h"

namespace pgn {
namespace {

void check_ends(const int64_t* ends, int64_t edges, int64_t nodes, const char* side) {
  uint64_t highest = 0;
  for (int64_t edge = 0; edge < edges; ++edge) highest = std::max(highest, uint64_t(ends[edge]));
  if (edges > 0 && highest >= uint64_t(nodes))
    throw std::out_of_range("edge_index holds the " + std::string(side) + " " + std::to_string(int64_t(highest)) +
                            ", but there are " + std::to_string(nodes) + " " + side + " nodes");
}

}  // namespace

template <>
void sort_edges<kIsa>(Array edge_index, int64_t sources, int64_t targets, bool by_source, Array index) {
  require(edge_index.is({2, edge_index.shape[1]}) && sources >= 0 && targets >= 0);
  const int64_t edges = edge_index.shape[1], nodes = by_source ? sources : targets;
  const int64_t *source = edge_index.as<int64_t>(), *target = source + edges;
  const int64_t *own = by_source ? source : target, *other = by_source ? target : source;
  int64_t *offsets = index.as<int64_t>(), *others = offsets + nodes + 1, *positions = others + edges;
  check_ends(source, edges, sources, "source");
  check_ends(target, edges, targets, "target");

  // Each thread counts and then places one stretch of the list. Its counters must not outweigh its edges.
  constexpr int64_t kEdgesWorthAThread = 30000;
  const int64_t parts = std::clamp<int64_t>(edges / std::max(nodes, kEdgesWorthAThread), 1, thread_budget());
  const int64_t stretch = ceil_div(edges, parts);
  const Buffer<int64_t> cursors(parts * nodes, 0);
  const auto for_each_edge = [&](auto visit) {
    parallel_for(parts, 4 * stretch, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        int64_t* const counters = cursors.data() + part * nodes;
        for (int64_t edge = part * stretch, last = std::min(edges, edge + stretch); edge < last; ++edge)
          visit(edge, counters[own[edge]]++);
      }
    });
  };
  for_each_edge([](int64_t, int64_t) {});
  int64_t placed = 0;
  for (int64_t node = 0; node < nodes; ++node) {
    offsets[node] = placed;
    for (int64_t part = 0; part < parts; ++part) placed += std::exchange(cursors[part * nodes + node], placed);
  }
  offsets[nodes] = edges;
  for_each_edge([=](int64_t edge, int64_t place) { others[place] = other[edge], positions[place] = edge; });
}

}  // namespace pgn

// index[i] = the k columns j with the smallest (distance(x[i], y[j]), j), among those that i's graph allows,
// and weights = 1 - (distance - min) / (max - min), with min and max over all of that graph's allowed pairs.
#include "graph/knn.h"

#include <mutex>

#include "graph/knn_search.h"

namespace pgn {
namespace {

// Of a graph's scaled coordinates.
struct Range {
  double lowest = 0, largest = 0;  // the most negative, and the largest magnitude, over finite points
  bool finite = true;

  void include(const Points& points, Ids ids) {
    std::mutex merging;
    parallel_for(ids.size(), points.width / 8 + 20, [&](int64_t begin, int64_t end) {
      Range own;
      for (const int64_t id : ids.subspan(begin, end - begin))
        points.read(id, [&](const auto* point) { own.include(point, points.width, points.scale(id)); });
      const std::lock_guard lock(merging);
      lowest = std::min(lowest, own.lowest), largest = std::max(largest, own.largest), finite &= own.finite;
    });
  }

  template <class T>
  void include(const T* point, int64_t width, double scale) {
    Vec<T> low{};
    IntVec<T> high{};  // as integers, magnitudes are in order, with NaN on top
    for_each_vector<T>(width, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
      const Vec<T> values = load(point + at, count);
      low = vmin(values, low), high = vmax(high, IntVec<T>(vabs(values)));
    });
    const T magnitude = std::bit_cast<T>(max_lanes(high));
    if (!(magnitude < kInfinity<T>)) finite = false;
    else lowest = std::min<double>(lowest, min_lanes(low)), largest = std::max(largest, magnitude * scale);
  }
};

// Rounding errors grow with the distance from the centre. It is the median of three samples' means, which one wild
// point cannot move.
Frame choose_frame(const Points& points, Ids ids, double largest) {
  constexpr int64_t kSamples = 3, kSampleSize = 8;
  const int exponent = largest > 0 ? std::min(Frame::kTopExponent - std::ilogb(largest), 1000) : 0;
  const int64_t width = points.width, count = ids.size(), each = std::min(kSampleSize, ceil_div(count, kSamples));
  Frame frame{std::ldexp(1.0, exponent), std::vector<double>(kSamples * width)};
  double* const means = frame.centre.data();
  for (int64_t draw = 0; draw < kSamples * each; ++draw) {
    const int64_t id = ids[draw * count / (kSamples * each)];
    const double scale = points.scale(id), share = frame.unit / each;
    double* const mean = means + draw % kSamples * width;
    points.read(id, [&](const auto* point) {
      for_each_vector<double>(width, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
        const Vec<double> part = load_wide(point + at, count) * scale * share;
        // Only a point that is not finite can be outside the frame.
        store(mean + at, load(mean + at, count) + (vabs(part) <= largest * share * 1.5 ? part : Vec<double>{}), count);
      });
    });
  }
  for (int64_t at = 0; at < width; ++at) {
    const double a = means[at], b = means[width + at], c = means[2 * width + at];
    means[at] = std::max(std::min(a, b), std::min(std::max(a, b), c));
  }
  return frame;
}

uint64_t hash_of(const Points& points, int64_t id) {
  const auto* const words = reinterpret_cast<const float*>(points.bytes(id));
  Vec<uint32_t> sums{}, factors = Vec<uint32_t>(lane_numbers<float>()) * 0x9e3779b2u + 0x85ebca6bu;
  for_each_vector<float>(points.bytes_per_point() / 4, [&](int64_t at, int64_t count) PGN_INLINE_LAMBDA {
    const auto bits = Vec<uint32_t>(load(words + at, count));
    sums += (bits ^ bits >> 16) * factors, factors += 0xc2b2ae36u;
  });
  return sum_lanes(sums);
}

// Ties go to the lowest index, so only the first k + 1 copies of a point can be anyone's neighbour, and each later
// copy has the neighbours of the last of those. No bound tells copies apart, so the search leaves the later ones out.
struct SpareCopies {
  std::vector<int64_t> others;
  std::vector<std::pair<int64_t, int64_t>> stand_ins;  // each spare copy, and the copy that stands in for it

  SpareCopies(const Points& points, Ids ids, int64_t k) {
    const int64_t count = ids.size();
    std::vector<uint64_t> keys(count);
    parallel_for(count, points.width / 8 + 10, [&](int64_t begin, int64_t end) {
      for (int64_t place = begin; place < end; ++place) keys[place] = hash_of(points, ids[place]) << 32 | place;
    });
    // Counting hashes by their top bits leaves few to sort.
    const int shift = 64 - std::bit_width(uint64_t(count));
    std::vector<int32_t> counts(uint64_t{1} << (64 - shift));
    for (const uint64_t key : keys) ++counts[key >> shift];
    std::erase_if(keys, [&](uint64_t key) { return counts[key >> shift] <= k + 1; });
    std::sort(keys.begin(), keys.end());

    std::vector<bool> spare(count);
    for (size_t first = 0, next; first < keys.size(); first = next) {
      const int64_t original = ids[uint32_t(keys[first])];
      int64_t copies = 1, last = original;
      for (next = first + 1; next < keys.size() && keys[next] >> 32 == keys[first] >> 32; ++next) {
        const int64_t place = uint32_t(keys[next]);
        if (std::memcmp(points.bytes(original), points.bytes(ids[place]), points.bytes_per_point())) continue;
        if (++copies <= k + 1) last = ids[place];
        else spare[place] = true, stand_ins.emplace_back(ids[place], last);
      }
    }
    for (int64_t place = 0; place < count; ++place)
      if (!spare[place]) others.push_back(ids[place]);
  }
};

// Measures every pair, which for a few columns is less work than preparing a screen.
constexpr size_t kFewColumns = 12;
void search_few(const NeighbourProblem& problem, Graph graph, const Answers& answers) {
  parallel_for(graph.rows.size(), graph.columns.size() * (problem.x.width / 4 + 30), [&](int64_t begin, int64_t end) {
    for (const int64_t row : graph.rows.subspan(begin, end - begin)) {
      Neighbour found[kFewColumns];
      int64_t count = 0;
      for (const int64_t column : graph.columns) {
        if (!problem.allows(row, column)) continue;
        const Neighbour next = Neighbour::at(problem.distance(row, column), column);
        int64_t place = count++;
        for (; place > 0 && next < found[place - 1]; --place) found[place] = found[place - 1];
        found[place] = next;
      }
      answers.write(row, found, std::min(count, answers.k));
      if (answers.farthest && count) answers.note_far(row, found[count - 1].distance());
    }
  });
}

// Returns whether the search for the farthest pair stopped at the largest distance that there can be.
bool search_graph(const NeighbourProblem& problem, Graph graph, Answers answers) {
  constexpr size_t kCopiesMatterFrom = 256;
  if (graph.columns.size() <= kFewColumns) {
    search_few(problem, graph, answers);
    return false;
  }
  std::optional<SpareCopies> copies;
  if (graph.columns.size() >= kCopiesMatterFrom && problem.y.width && !problem.has_edge_mask()) {
    graph.columns = copies.emplace(problem.y, graph.columns, answers.k).others;
    if (problem.symmetric) graph.rows = graph.columns;
  }

  Range range;
  range.include(problem.y, graph.columns);
  if (!problem.symmetric) range.include(problem.x, graph.rows);
  // Most pairs of word counts share no word, and so tie for the farthest.
  if (problem.p == kCosine && range.finite && range.lowest == 0) answers.ceiling = 1;
  const Frame frame = choose_frame(problem.y, graph.columns, range.largest);
  Precision precision =
      first_precision(problem.p, std::min(graph.rows.size(), graph.columns.size()), problem.x.width, answers.k);
  while (!Search(problem, graph, frame, precision, answers).run()) precision = Precision(int(precision) + 1);

  const int64_t k = answers.k;
  for (size_t place = 0; copies && problem.symmetric && place < copies->stand_ins.size(); ++place) {
    const auto [copy, stand_in] = copies->stand_ins[place];
    std::copy_n(answers.index + stand_in * k, k, answers.index + copy * k);
    if (!answers.dist) continue;
    answers.farthest[copy] = answers.farthest[stand_in];
    with_float_type(answers.dist, [&, to = copy * (k + 2), from = stand_in * (k + 2)]<class T>(T) {
      std::copy_n(answers.dist.as<T>() + from, k, answers.dist.as<T>() + to);
    });
  }
  return answers.ceiling == 1;
}

template <class Body>
void search_each_graph(const NeighbourProblem& problem, int64_t k, Body&& body) {
  const double width = problem.x.width;
  problem.for_each_graph(
      [=](const Graph& graph) {
        const double rows = graph.rows.size(), columns = graph.columns.size();
        return rows * (columns * (width / 64 + 1) + std::min<double>(k, columns) * 100 + width) + 2000;
      },
      body);
}

// Writes the graph's smallest and largest distance after each row's k, and the weights. NaN in either makes all NaN.
template <class T>
void scale_graph(const Graph& graph, const Answers& answers, bool has_ceiling, T* weights, uint8_t* may_hold_max) {
  const int64_t k = answers.k;
  T* const dist = answers.dist.as<T>();
  double low = kInfinity<double>, high = 0;
  for (const int64_t row : graph.rows) {
    if (answers.index[row * k] >= 0) low = std::min<double>(low, dist[row * (k + 2)]);
    if (high == high && !(answers.farthest[row] <= high)) high = answers.farthest[row];
  }
  if (high != high || low > T(high)) low = high;
  for (const int64_t row : graph.rows) {
    T* const own = dist + row * (k + 2);
    const T min = own[k] = T(low), max = own[k + 1] = T(high);
    for (int64_t place = 0; place < k; ++place)
      weights[row * k + place] = max <= min ? 1 : 1 - (own[place] - min) / (max - min);
    may_hold_max[row] = answers.farthest[row] == high || (has_ceiling && high >= 1);
  }
}

}  // namespace

template <>
void nearest<kIsa>(Array x, Array y, int p, Array batch, Array mask, Array y_mask, Array edge_mask, bool skip_self,
                   int64_t k, Array index) {
  require(NeighbourProblem::fits(x, y, p, batch, mask, y_mask, edge_mask) && index.is({x.shape[0], x.shape[1], k}));
  if (!index) return;
  const NeighbourProblem problem(x, y, p, batch, mask, y_mask, edge_mask, skip_self);
  const Answers answers{k, index.as<int64_t>(), Array{}, nullptr};
  std::fill_n(answers.index, problem.x.count * k, -1);
  search_each_graph(problem, k, [&](const Graph& graph) { search_graph(problem, graph, answers); });
}

template <>
void minmax_nearest<kIsa>(Array x, Array y, int p, Array batch, Array mask, Array y_mask, Array edge_mask,
                          bool skip_self, int64_t k, Array weights, Array index, Array dist, Array may_hold_max) {
  require(NeighbourProblem::fits(x, y, p, batch, mask, y_mask, edge_mask) && index.is({x.shape[0], x.shape[1], k}));
  if (!dist) return;
  const NeighbourProblem problem(x, y, p, batch, mask, y_mask, edge_mask, skip_self);
  const int64_t rows = problem.x.count;
  const Buffer<double> farthest(rows, -1);
  const Answers answers{k, index.as<int64_t>(), dist, farthest.data()};
  with_float_type(x, [&]<class T>(T) {
    std::fill_n(answers.index, rows * k, -1);
    std::fill_n(weights.as<T>(), rows * k, T{0});
    std::fill_n(dist.as<T>(), rows * (k + 2), T{0});
    std::fill_n(may_hold_max.as<uint8_t>(), rows, 0);
    if (k == 0) return;
    search_each_graph(problem, k, [&](const Graph& graph) {
      scale_graph(graph, answers, search_graph(problem, graph, answers), weights.as<T>(), may_hold_max.as<uint8_t>());
    });
  });
}

}  // namespace pgn

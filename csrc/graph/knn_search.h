// Each row's k nearest columns, exactly, in memory of the order of N·k.
//
// The screen bounds every pair's distance. A row's radius is the k-th smallest upper bound that it has met, and it
// keeps as candidates the columns whose lower bound is within that. Only candidates are measured in float64.
#pragma once

#include <atomic>
#include <bit>

#include "graph/knn_screen.h"

namespace pgn {
inline namespace PGN_ISA {

// Ordered by distance, with NaN last, and then by column.
struct Neighbour {
  uint64_t distance_bits;
  int64_t column;

  static Neighbour at(double distance, int64_t column) {
    return {std::bit_cast<uint64_t>(distance == distance ? distance : std::numeric_limits<double>::quiet_NaN()),
            column};
  }
  double distance() const { return std::bit_cast<double>(distance_bits); }
  auto operator<=>(const Neighbour&) const = default;
};

// What a search is asked for, and where the answers go. All are indexed by a row's id.
struct Answers {
  int64_t k;
  int64_t* index;    // [rows, k]
  Array dist;        // [rows, k + 2], of which this fills k; or null, and then so is `farthest`
  double* farthest;  // the largest distance measured from each row, which includes all that equal the graph's largest
  double ceiling = kInfinity<double>;  // no distance is larger, so reaching it ends the search for the farthest

  void write(int64_t row, const Neighbour* nearest, int64_t count) const {
    for (int64_t place = 0; place < count; ++place) index[row * k + place] = nearest[place].column;
    if (!dist) return;
    with_float_type(dist, [&]<class T>(T) {
      T* const to = dist.as<T>() + row * (k + 2);
      for (int64_t place = 0; place < count; ++place) to[place] = T(nearest[place].distance());
    });
  }

  // NaN stays.
  void note_far(int64_t row, double distance) const {
    if (distance > farthest[row] || distance != distance) farthest[row] = distance;
  }
};

// One attempt at a graph, at one precision.
class Search {
 public:
  Search(const NeighbourProblem& problem, Graph graph, const Frame& frame, Precision precision, const Answers& answers)
      : problem_(problem),
        graph_(graph),
        unit_(frame.unit),
        precision_(precision),
        answers_(answers),
        k_(std::min<int64_t>(answers.k, graph.columns.size())),
        capacity_(std::min<int64_t>(2 * k_ + kSpareCandidates, graph.columns.size() + 1)),
        rows_(problem.x, graph.rows, problem.p, frame, precision),
        other_(problem.symmetric ? Panels() : Panels(problem.y, graph.columns, problem.p, frame, precision)),
        columns_(problem.symmetric ? rows_ : other_),
        widening_(1 + TileEstimator::relative_error(rows_.words, precision)),
        narrowing_(2 - widening_),
        radius_(rows_.panels * kPanel, kInfinity<float>),
        counts_(rows_.count, Counts{}),
        candidates_(rows_.count * capacity_),
        measured_(rows_.count * k_) {
    // Measuring a pair takes tens of times what the next precision would spend on it. These shares keep what an
    // attempt wastes, if it is given up, to a part of the next one's time.
    const int64_t pairs = rows_.count * columns_.count / (problem.symmetric ? 2 : 1);
    allowance_ = precision == Precision::bfloat16 ? pairs / 256 + 4 * rows_.count
                 : precision == Precision::int16  ? pairs / 64 + capacity_ * rows_.count
                                                  : std::numeric_limits<int64_t>::max();
  }

  // Returns false if it gave up, because the bounds were too loose to tell many pairs apart.
  bool run() {
    if (problem_.symmetric) screen_triangle();
    else screen_rectangle();
    if (allowance_ < 0) return false;
    parallel_for(rows_.count, k_ * (problem_.x.width / 4 + 60), [&](int64_t begin, int64_t end) {
      Workspace space(*this);
      for (int64_t row = begin; row < end; ++row) answer(row, space);
    });
    return true;
  }

 private:
  static constexpr int64_t kSpareCandidates = 28;

  struct Candidate {
    float q;
    int32_t column;
  };
  struct Counts {
    int32_t candidates = 0, measured = 0;
  };
  struct Workspace {
    explicit Workspace(const Search& search)
        : room(round_up(search.capacity_, kLanes<float>) + kLanes<float>),
          numbers(3 * room, 0),
          order(search.capacity_),
          neighbours(search.capacity_ + search.k_) {}

    const int64_t room;
    const Buffer<float> numbers;
    float *const lowers = numbers.data(), *const uppers = lowers + room, *const errors = uppers + room;
    const Buffer<int64_t> order;
    const Buffer<Neighbour> neighbours;
  };

  // Panels to a block, so that a block stays in the L2 cache and every thread has several.
  int64_t block_size(int64_t panels, int64_t wanted_blocks) const {
    const int64_t bytes = precision_ == Precision::bfloat16 ? 768 << 10 : 256 << 10;
    const int64_t fitting = std::clamp<int64_t>(bytes / (kPanel * sizeof(Word) * (rows_.words + 1)), 2, 1024 / kPanel);
    return std::min(fitting, ceil_div(panels, thread_budget() == 1 ? 1 : wanted_blocks));
  }

  int64_t tile_cost() const { return kPanel * (rows_.words / 2 + 50); }

  // A tile serves both its rows and its columns, so no two threads may hold the same block. In round r each block b
  // meets block b ^ r. Close blocks meet first, which in sorted data makes the radii small at once.
  void screen_triangle() {
    const int64_t panels = rows_.panels;
    const int64_t blocks = std::bit_ceil(uint64_t(ceil_div(panels, block_size(panels, 8 * thread_budget()))));
    const auto start = [=](int64_t block) { return block * panels / blocks; };
    for (int64_t round = 0; round < blocks && allowance_ >= 0; ++round) {
      const int64_t size = ceil_div(panels, blocks), top_bit = std::bit_floor(uint64_t(round));
      parallel_for(round ? blocks / 2 : blocks, size * size * tile_cost(), [&](int64_t begin, int64_t end) {
        Workspace space(*this);
        TileEstimator estimator(rows_, columns_, problem_.p, precision_);
        for (int64_t task = begin; task < end; ++task) {
          const int64_t block = round ? task / top_bit * 2 * top_bit + task % top_bit : task, other = block ^ round;
          for (int64_t panel = start(block); !round && panel < start(block + 1); ++panel)
            screen_tile(panel, panel, estimator, space);
          for (int64_t panel = start(block); panel < start(block + 1) && allowance_ >= 0; ++panel)
            for (int64_t across = round ? start(other) : panel + 1; across < start(other + 1); ++across)
              screen_tile(panel, across, estimator, space);
        }
      });
    }
  }

  void screen_rectangle() {
    const int64_t down = block_size(rows_.panels, 4 * thread_budget()), across = block_size(columns_.panels, 1);
    parallel_for(ceil_div(rows_.panels, down), down * columns_.panels * tile_cost(), [&](int64_t begin, int64_t end) {
      Workspace space(*this);
      TileEstimator estimator(rows_, columns_, problem_.p, precision_);
      for (int64_t top = begin * down; top < end * down; top += down)
        for (int64_t left = 0; left < columns_.panels && allowance_ >= 0; left += across)
          for (int64_t panel = top; panel < std::min(top + down, rows_.panels); ++panel)
            for (int64_t other = left; other < std::min(left + across, columns_.panels); ++other)
              screen_tile(panel, other, estimator, space);
    });
  }

  // Between a distance in the frame and q.
  template <class V>
  PGN_INLINE V to_estimate(V distance) const {
    return problem_.p == kL1 ? distance : distance * distance;
  }
  PGN_INLINE Vec<float> from_estimate(Vec<float> q) const {
    return problem_.p == kL1 ? q : vsqrt(vmax(q, Vec<float>{}));
  }

  // Between the metric's own distances and those in the frame.
  double to_frame(double distance) const {
    return (problem_.p == kCosine ? std::sqrt(2 * distance) : distance) * unit_;
  }
  double from_frame(double distance) const {
    distance /= unit_;
    return problem_.p == kCosine ? distance * distance / 2 : distance;
  }

  // The slack and the error are the sums of both points'.
  PGN_INLINE Vec<float> lower_bound(Vec<float> q, Vec<float> error) const {
    return from_estimate(q) * narrowing_ - error * widening_;
  }
  PGN_INLINE Vec<float> upper_bound(Vec<float> q_and_slack, Vec<float> error) const {
    return (from_estimate(q_and_slack) + error) * widening_;
  }

  // Bit j is set where q is at most its limit, for a row of a tile in two halves.
  static PGN_INLINE uint32_t within(Vec<float> low, Vec<float> high, Vec<float> low_limit, Vec<float> high_limit) {
#if defined(__AVX512F__)
    return _mm512_kunpackw(_mm512_cmp_ps_mask(high, high_limit, _CMP_LE_OQ),
                           _mm512_cmp_ps_mask(low, low_limit, _CMP_LE_OQ));
#else
    return bits(low <= low_limit) | bits(high <= high_limit) << kPanel / 2;
#endif
  }

  // Calls body(i, j) for each bit j that is set in marks[i], in the part of a tile that holds pairs.
  template <class Body>
  static PGN_INLINE void for_each_marked(const uint32_t* marks, int rows, int columns, Body&& body) {
    const uint32_t inside = uint32_t((uint64_t{1} << columns) - 1);
    uint64_t marked_rows = 0;
    for (int first = 0; first < kPanel; first += kLanes<float>)
      marked_rows |= bits((load(marks + first) & inside) != 0) << first;
    for (marked_rows &= (uint64_t{1} << rows) - 1; marked_rows; marked_rows &= marked_rows - 1) {
      const int i = std::countr_zero(marked_rows);
      for (uint32_t rest = marks[i] & inside; rest; rest &= rest - 1) body(i, std::countr_zero(rest));
    }
  }

  void screen_tile(int64_t row_panel, int64_t column_panel, TileEstimator& estimator, Workspace& space) {
    using V = Vec<float>;
    constexpr int kHalf = kPanel / 2;
    const int64_t top = row_panel * kPanel, left = column_panel * kPanel;
    const int rows = rows_.size_of(row_panel), columns = columns_.size_of(column_panel);
    const bool mirrored = problem_.symmetric && row_panel != column_panel;
    // The largest q that could put a point of the other panel within each point's radius.
    const auto limits = [&](int64_t first, float other_error) PGN_INLINE_LAMBDA {
      const V reach = load(&radius_[first]) + load(rows_.error + first) + other_error;
      return to_estimate(reach * (widening_ * widening_ * widening_));
    };
    alignas(64) float row_limits[kPanel];
    for (int first : {0, kHalf}) store(row_limits + first, limits(top + first, columns_.panel_error[column_panel]));
    const V low_limits = mirrored ? limits(left, rows_.panel_error[row_panel]) : V{};
    const V high_limits = mirrored ? limits(left + kHalf, rows_.panel_error[row_panel]) : V{};

    alignas(64) Tile tile;
    alignas(64) uint32_t for_rows[kPanel] = {}, for_columns[kPanel] = {};
    V largest{};
    estimator.estimate(row_panel, column_panel, tile, [&](int i, V low, V high) PGN_INLINE_LAMBDA {
      for_rows[i] = within(low, high, splat(row_limits[i]), splat(row_limits[i]));
      for_columns[i] = within(low, high, low_limits, high_limits);
      largest = vmax(largest, vmax(low, high));
    });
    for (int i = 0; problem_.symmetric && problem_.skip_self && !mirrored && i < rows; ++i) for_rows[i] &= ~(1u << i);
    const bool checks_pairs = problem_.has_edge_mask() || (problem_.skip_self && !problem_.symmetric);
    const auto offer = [&, all = candidates_.data(), counts = counts_.data(), capacity = capacity_](
                           int64_t row, int64_t column, float q) PGN_INLINE_LAMBDA {
      if (checks_pairs && !problem_.allows(graph_.rows[row], graph_.columns[column])) return;
      const int32_t count = counts[row].candidates++;
      all[row * capacity + count] = {q, int32_t(column)};
      if (count + 1 == capacity) make_room(row, space);
    };
    for_each_marked(for_rows, rows, columns,
                    [&](int i, int j) PGN_INLINE_LAMBDA { offer(top + i, left + j, tile[i][j]); });
    if (mirrored)
      for_each_marked(for_columns, rows, columns,
                      [&](int i, int j) PGN_INLINE_LAMBDA { offer(left + j, top + i, tile[i][j]); });
    if (answers_.farthest) seek_farthest(row_panel, column_panel, tile, max_lanes(largest));
  }

  __attribute__((noinline)) void make_room(int64_t row, Workspace& space) {
    tighten(row, k_ / 8, space);
    if (counts_[row].candidates < capacity_ - (capacity_ - k_) / 4) return;
    allowance_ -= counts_[row].candidates;
    const int64_t count = measure(row, false, space);
    std::copy_n(space.neighbours.data(), count, &measured_[row * k_]);
    counts_[row] = {0, int32_t(count)};
  }

  // Lowers the radius to an upper bound that k candidates, or at most `spare` more, are within, and drops those beyond
  // it. The bounds of the others are left in `space`.
  void tighten(int64_t row, int64_t spare, Workspace& space) {
    using Bits = Vec<int32_t>;  // upper bounds are positive, so their bits are in their order
    constexpr int kStep = kLanes<float>;
    constexpr int32_t kLast = std::numeric_limits<int32_t>::max();
    Candidate* const candidates = &candidates_[row * capacity_];
    const int64_t count = counts_[row].candidates;
    float *const lowers = space.lowers, *const uppers = space.uppers, *const errors = space.errors;
    const float *const column_slack = columns_.slack, *const column_error = columns_.error;
    for (int64_t place = 0; place < count; ++place) {
      const Candidate each = candidates[place];
      lowers[place] = each.q, uppers[place] = column_slack[each.column], errors[place] = column_error[each.column];
    }
    Bits lowest = splat(kLast), highest{};
    for (int64_t at = 0; at < count; at += kStep) {
      const Vec<float> q = load(lowers + at), error = load(errors + at) + rows_.error[row];
      const Bits inside = lane_numbers<float>() < int32_t(count - at);
      const Bits upper = Bits(upper_bound(q + (load(uppers + at) + rows_.slack[row]), error));
      store(lowers + at, lower_bound(q, error)), store(uppers + at, Vec<float>(inside ? upper : splat(kLast)));
      lowest = vmin(lowest, Bits(load(uppers + at))), highest = vmax(highest, upper & inside);
    }
    if (count <= k_) return;

    int32_t low = min_lanes(lowest), high = max_lanes(highest);
    while (low < high) {
      const int32_t middle = low + (high - low) / 2;
      int64_t reached = 0;
      for (int64_t at = 0; at < count; at += kStep) reached += std::popcount(bits(Bits(load(uppers + at)) <= middle));
      high = reached >= k_ ? middle : high, low = reached >= k_ ? low : middle + 1;
      if (uint64_t(reached - k_) <= uint64_t(spare)) break;
    }
    Bits last{};
    for (int64_t at = 0; at < count; at += kStep)
      last = vmax(last, Bits(load(uppers + at)) & (Bits(load(uppers + at)) <= high));
    const float radius = radius_[row] = std::min(radius_[row], std::bit_cast<float>(max_lanes(last)));

    int64_t kept = 0;
    for (int64_t first = 0; first < count; first += 64) {
      uint64_t inside = 0;
      for (int64_t at = first; at < std::min(count, first + 64); at += kStep)
        inside |= bits(load(lowers + at) <= radius) << (at - first);
      for (inside &= ~uint64_t{0} >> std::max<int64_t>(first + 64 - count, 0); inside; inside &= inside - 1, ++kept) {
        const int64_t place = first + std::countr_zero(inside);
        candidates[kept] = candidates[place], lowers[kept] = lowers[place], uppers[kept] = uppers[place];
      }
    }
    counts_[row].candidates = int32_t(kept);
  }

  // The candidates' places by their lower bounds, in the low halves of space.order.
  static void sort_by_lower_bound(int64_t count, Workspace& space) {
    constexpr int kStep = kLanes<uint64_t>;
    constexpr int64_t kFew = 16 * kStep;  // up to here, counting beats a sort's mispredicted branches
    alignas(64) int64_t few[kFew + kStep];
    int64_t* const keys = count <= kFew ? few : space.order.data();
    for (int64_t place = 0; place < count; ++place)
      keys[place] = int64_t(std::bit_cast<int32_t>(std::max(0.0f, space.lowers[place]))) << 32 | place;
    if (count > kFew) return std::sort(keys, keys + count);
    store(keys + count, splat(std::numeric_limits<int64_t>::max()));
    for (int64_t place = 0; place < count; ++place) {
      int rank = 0;
      for (int64_t at = 0; at < count; at += kStep) rank += std::popcount(bits(load(keys + at) < keys[place]));
      space.order[rank] = keys[place];
    }
  }

  // Follows `tighten`. Puts the row's nearest so far in space.neighbours, in order, and returns how many. If
  // `only_order` matters, a candidate whose bounds overlap no other's is not measured.
  int64_t measure(int64_t row, bool only_order, Workspace& space) {
    const int64_t count = counts_[row].candidates, known = counts_[row].measured;
    sort_by_lower_bound(count, space);
    const auto place_of = [&](int64_t rank) { return uint32_t(space.order[rank]); };
    const auto id_of = [&](int64_t rank) {
      return graph_.columns[candidates_[row * capacity_ + place_of(rank)].column];
    };

    Neighbour* const found = space.neighbours.data();
    std::copy_n(&measured_[row * k_], known, found);
    int64_t size = known;
    float radius = radius_[row], highest = -kInfinity<float>;
    for (int64_t rank = 0; rank < count && space.lowers[place_of(rank)] <= radius; ++rank) {
      const float lower = space.lowers[place_of(rank)], upper = space.uppers[place_of(rank)];
      const bool is_last = rank + 1 == count;
      const bool apart = highest < lower && (is_last || upper < space.lowers[place_of(rank + 1)]);
      const int64_t id = id_of(rank);
      highest = std::max(highest, upper);
      if (only_order && !known && apart) {
        found[size++] = Neighbour::at(from_frame(upper), id);
      } else {
        if (!is_last) prefetch(problem_.y.bytes(id_of(rank + 1)));
        found[size++] = Neighbour::at(problem_.distance(graph_.rows[row], id), id);
      }
      if (size == k_ && !is_last) radius = std::min(radius, radius_of(*std::max_element(found, found + size)));
    }
    if (!std::is_sorted(found, found + size)) std::sort(found, found + size);
    if (size >= k_) radius_[row] = std::min(radius, radius_of(found[k_ - 1]));
    return std::min(size, k_);
  }

  // The hardware follows on from a point's first lines.
  static PGN_INLINE void prefetch(const char* point) {
    for (int offset = 0; offset < 256; offset += 64)
      __builtin_prefetch(reinterpret_cast<void*>(uintptr_t(point) + offset));
  }

  float radius_of(Neighbour neighbour) const {
    const double radius = to_frame(neighbour.distance()) * widening_ + Frame::kUnderflow;
    return radius < std::numeric_limits<float>::max() ? float(radius) : kInfinity<float>;
  }

  void answer(int64_t row, Workspace& space) {
    tighten(row, 0, space);
    answers_.write(graph_.rows[row], space.neighbours.data(), measure(row, !answers_.dist, space));
  }

  // Measures each pair of the tile that may be as far apart as the farthest so far.
  __attribute__((noinline)) void seek_farthest(int64_t row_panel, int64_t column_panel, const Tile& tile,
                                               float largest) {
    const int64_t top = row_panel * kPanel, left = column_panel * kPanel;
    const float error = (rows_.panel_error[row_panel] + columns_.panel_error[column_panel]) * widening_;
    const auto most = [](const float* panel) { return max_lanes(vmax(load(panel), load(panel + kPanel / 2))); };
    const float slack = most(rows_.slack + top) + most(columns_.slack + left);
    // The smallest q that could reach the farthest so far.
    const auto floor = [&] {
      const float reach = diameter_ * narrowing_ - error;
      return reach > 0 ? to_estimate(reach * narrowing_ * narrowing_) - slack : -kInfinity<float>;
    };
    if (largest < floor()) return;
    const int columns = columns_.size_of(column_panel);
    for (int i = 0; i < rows_.size_of(row_panel); ++i) {
      const Vec<float> least = splat(floor());
      uint32_t marks = within(least, least, load(tile[i]), load(tile[i] + kPanel / 2));
      for (marks &= uint32_t((uint64_t{1} << columns) - 1); marks; marks &= marks - 1) {
        const int j = std::countr_zero(marks);
        const float q_and_slack = tile[i][j] + (rows_.slack[top + i] + columns_.slack[left + j]);
        if (upper_bound(splat(q_and_slack), splat(rows_.error[top + i] + columns_.error[left + j]))[0] >= diameter_)
          measure_far_pair(graph_.rows[top + i], graph_.columns[left + j]);
      }
    }
  }

  void measure_far_pair(int64_t row, int64_t column) {
    const bool forwards = problem_.allows(row, column), backwards = problem_.symmetric && problem_.allows(column, row);
    if (!forwards && !backwards) return;
    const double distance = problem_.distance(row, column);
    if (forwards) answers_.note_far(row, distance);
    if (backwards) answers_.note_far(column, distance);
    --allowance_;
    const double in_frame = to_frame(distance) * narrowing_;
    const bool is_final = distance >= answers_.ceiling || !(in_frame < std::numeric_limits<float>::max());
    // A thread may overwrite a larger value, which only costs measurements.
    const float reached = is_final ? kInfinity<float> : float(in_frame) - Frame::kUnderflow;
    if (reached > diameter_) diameter_ = reached;
  }

  const NeighbourProblem& problem_;
  const Graph graph_;
  const double unit_;
  const Precision precision_;
  const Answers& answers_;
  const int64_t k_, capacity_;
  const Panels rows_, other_, &columns_;
  const float widening_, narrowing_;  // cover rounding in the bounds themselves
  const Buffer<float> radius_;
  const Buffer<Counts> counts_;
  const Buffer<Candidate> candidates_;
  const Buffer<Neighbour> measured_;            // only a row that runs out of room touches its part
  alignas(64) std::atomic<int64_t> allowance_;  // of measurements
  std::atomic<float> diameter_{0};              // a lower bound on the largest distance, in the frame
};

}  // namespace PGN_ISA
}  // namespace pgn

// Viterbi and n-best on the CPU. The forward pass keeps only scores; the trace back finds where each came from.
#include <numeric>

#include "crf/cpu.h"
#include "crf/paths.h"

namespace pgn::crf {
namespace {

// With fewer tags, finding the ones that cannot win costs more than trying them.
constexpr int kTagsWorthPruning = 48;
constexpr int kPauseAfterPoorPruning = 7;  // steps

// The transitions, padded with -inf.
template <class T>
struct Moves {
  Buffer<T> by_source, by_target;
  Buffer<T> lowest, highest;  // of the moves out of each tag
  Vec<T> poison{};            // NaN if any is NaN or +inf

  template <class Cut>
  Moves(const Problem<T>& problem, Cut columns) {
    const int64_t size = columns.padded();
    by_source = Buffer<T>(size * size);
    lowest = Buffer<T>(size, kForbidden<T>);
    highest = Buffer<T>(size, kForbidden<T>);
    std::fill(&by_source[problem.tags * size], &by_source[size * size], kForbidden<T>);
    Vec<T> seen{};
    for (int from = 0; from < problem.tags; ++from) {
      const T* row = problem.transitions + int64_t(from) * problem.tags;
      Vec<T> low = splat(kInfinity<T>), high = splat(kForbidden<T>);
      columns.each([&](int column) PGN_INLINE_LAMBDA {
        const Vec<T> moves = columns.read(row, column);
        store(&by_source[from * size + column], moves);
        low = vmin(low, columns.read(row, column, kInfinity<T>));
        high = vmax(high, moves);
        seen += poison_of(moves);
      });
      if (problem.tags < kTagsWorthPruning) continue;
      lowest[from] = min_lanes(low);
      highest[from] = max_lanes(high);
    }
    poison = seen;
    by_target = transposed(by_source.data(), size);
  }

  static PGN_INLINE Vec<T> poison_of(Vec<T> scores) { return vmax(Vec<T>{}, scores) * T(0); }
};

// One thread's scratch memory. It is also PathSearch's team of one.
template <class T, bool OneVector>
class Decoder {
 public:
  Decoder(const Problem<T>& problem, Columns<T, OneVector> columns, const Moves<T>& moves, int64_t n)
      : problem_(problem),
        columns_(columns),
        moves_(moves),
        n_(n),
        positions_(problem.length),
        scores_((problem.length + 1) * columns.padded() + problem.length),
        sources_(OneVector ? Buffer<int>() : Buffer<int>(2 * problem.tags)),
        shifted_(&scores_[problem.length * columns.padded()]),
        lattice_{.problem = problem,
                 .row = 0,
                 .steps = 0,
                 .positions = positions_.data(),
                 .scores = scores_.data(),
                 .stride = columns.padded(),
                 .shifts = shifted_ + columns.padded(),
                 .transitions = moves.by_target.data(),
                 .from_stride = 1,
                 .to_stride = columns.padded()} {
    if (!OneVector) std::iota(sources_.data(), sources_.data() + problem.tags, 0);
  }

  void decode(int64_t row, int64_t* tags, T* scores) {
    std::fill_n(tags, n_ * problem_.length, -1);
    std::fill_n(scores, n_, kForbidden<T>);
    const int64_t steps = find_steps(problem_, row, positions_.data());
    if (steps == 0) {
      scores[0] = 0;
      return;
    }
    lattice_.row = row;
    lattice_.steps = steps;
    double score = fill_lattice();

    int last_tag = 0;
    T best = kForbidden<T>;
    for (int tag = 0; tag < problem_.tags; ++tag)
      if (const T total = lattice_.through(steps - 1, tag, 0); total > best) best = total, last_tag = tag;
    score += best;
    if (!(score < kInfinity<double>)) std::fill_n(scores, n_, std::numeric_limits<T>::quiet_NaN());
    if (!std::isfinite(score)) return;

    scores[0] = T(score);
    tags[positions_[steps - 1]] = last_tag;
    trace(tags, steps - 1);
    if (n_ == 1) return;
    const Buffer<FoundPath> paths(n_);
    const Buffer<Detour> detours(n_ * steps);
    const Buffer<int64_t> heap(n_);
    PathSearch<T, Table<const T>>{lattice_, tags, scores, paths.data(), detours.data(), heap.data()}.run(*this, n_,
                                                                                                         score);
  }

  template <class Body>
  void for_each(int64_t count, Body&& body) const {
    for (int64_t index = 0; index < count; ++index) body(index);
  }
  void sync() const {}
  bool leads() const { return true; }

  void trace(int64_t* path, int64_t step) const {
    const Lattice<T> lattice = lattice_;
    const int64_t size = columns_.padded();
    for (int64_t to = path[lattice.positions[step]]; step > 0; --step) {
      const T *previous = lattice.scores + (step - 1) * size, *moves = lattice.transitions + to * size;
      const T target = previous[size + to], shift = lattice.shifts[step - 1];
      const T emission = (&problem_.emissions(lattice.row, lattice.positions[step]))[to];
      // The same sums as on the way forward, so one of them matches. Up to 64 at a time spares a branch on each.
      for (int64_t first = 0; first < size; first += 64) {
        uint64_t matches = 0;
        for (int64_t from = first; from < std::min(size, first + 64); from += kLanes<T>)
          matches |= bits(load(previous + from) - shift + load(moves + from) + emission == target) << (from - first);
        if (!matches) continue;
        to = first + __builtin_ctzll(matches);
        break;
      }
      path[lattice.positions[step - 1]] = to;
    }
  }

 private:
  // Returns the sum of the shifts, or NaN if a score is NaN or +inf.
  double fill_lattice() {
    const auto columns = columns_;
    const Lattice<T> lattice = lattice_;
    const Table<const T> table = problem_.emissions;
    Vec<T> poison = lattice.steps > 1 ? moves_.poison : Vec<T>{};
    columns.each([&](int column) PGN_INLINE_LAMBDA {
      poison += Moves<T>::poison_of(columns.read_optional(problem_.start, column)) +
                Moves<T>::poison_of(columns.read_optional(problem_.end, column));
    });
    double shifted = 0;
    const T* previous = nullptr;
    for (int64_t step = 0; step < lattice.steps; ++step) {
      columns.prefetch(&table(lattice.row, lattice.positions[std::min(step + kStepsFetchedAhead, lattice.steps - 1)]));
      const T* emissions = &table(lattice.row, lattice.positions[step]);
      T* current = lattice.scores + step * columns.padded();
      Vec<T> top = splat(kForbidden<T>);
      const auto arrive = [&](int column, Vec<T> incoming) PGN_INLINE_LAMBDA {
        const Vec<T> emission = columns.read(emissions, column);
        poison += Moves<T>::poison_of(emission);
        store(current + column, incoming + emission);
        top = vmax(top, incoming + emission);
      };
      if (step > 0) extend(previous, step & 1, arrive);
      else
        columns.each([&](int column)
                         PGN_INLINE_LAMBDA { arrive(column, columns.read_optional(problem_.start, column)); });

      previous = current;
      lattice.shifts[step] = 0;
      if (const T largest = largest_score(step); bits(top > largest) || !bits(top >= -largest)) [[unlikely]] {
        const T shift = max_lanes(top);
        if (shift == kForbidden<T>) continue;
        columns.each([&](int column) PGN_INLINE_LAMBDA { store(shifted_ + column, load(current + column) - shift); });
        shifted += lattice.shifts[step] = shift;
        previous = shifted_;
      }
    }
    return shifted + sum_lanes(poison);
  }

  // Calls arrive(column, the best of previous[from] + transitions[from][column...]). Going through the matrix
  // `backwards` on every other step starts with the part that is still in the cache.
  template <class Arrive>
  PGN_INLINE void extend(const T* previous, bool backwards, Arrive&& arrive) {
    const auto columns = columns_;
    int count = columns.tags;
    const int* sources = sources_.data();
    if (!OneVector && columns.tags >= kTagsWorthPruning && --pause_ < 0) {
      count = find_contenders(previous);
      sources += columns.tags;
      pause_ = count > columns.tags / 4 * 3 ? kPauseAfterPoorPruning : 0;
    }
    const int direction = backwards ? -1 : 1;
    if (!OneVector && backwards) sources += count - 1;
    columns.template each_run<kRegisters / 4>(backwards, [&](int column, auto vectors) PGN_INLINE_LAMBDA {
      const T* moves = moves_.by_source.data() + column;
      constexpr int kVectors = decltype(vectors)::value;
      Vec<T> even[kVectors], odd[kVectors];  // two chains halve the wait
      const auto consider = [&](Vec<T>* best, int index, bool first) PGN_INLINE_LAMBDA {
        const int64_t from = OneVector ? index : sources[index * direction];
        unroll<vectors>([&](auto v) PGN_INLINE_LAMBDA {
          const Vec<T> score = previous[from] + load(moves + from * columns.padded() + v * kLanes<T>);
          best[v] = first ? score : vmax(best[v], score);
        });
      };
      consider(even, 0, true);
      consider(odd, count - 1, true);
      for (int index = 1; index + 1 < count; index += 2) consider(odd, index, false), consider(even, index + 1, false);
      unroll<vectors>([&](auto v) PGN_INLINE_LAMBDA { arrive(column + v * kLanes<T>, vmax(even[v], odd[v])); });
    });
  }

  // A tag whose best move scores less than some other tag's worst leads to no best path. Lists the others.
  int find_contenders(const T* previous) const {
    Vec<T> assured = splat(std::numeric_limits<T>::lowest());
    columns_.each([&](int column) PGN_INLINE_LAMBDA {
      assured = vmax(load(previous + column) + load(&moves_.lowest[column]), assured);
    });
    const T bar = max_lanes(assured);
    int* sources = &sources_[columns_.tags];
    int count = sources[0] = 0;
    for (int first = 0; first < columns_.padded(); first += 64) {
      uint64_t kept = 0;
      for (int from = first; from < std::min(columns_.padded(), first + 64); from += kLanes<T>)
        kept |= bits(load(previous + from) + load(&moves_.highest[from]) >= bar) << (from - first);
      for (; kept; kept &= kept - 1) sources[count++] = first + __builtin_ctzll(kept);
    }
    return std::max(count, 1);
  }

  const Problem<T>& problem_;
  const Columns<T, OneVector> columns_;
  const Moves<T>& moves_;
  const int64_t n_;
  const Buffer<int64_t> positions_;
  const Buffer<T> scores_;     // the lattice, then one shifted row, then the shifts
  const Buffer<int> sources_;  // every tag, then the contenders
  int pause_ = 0;
  T* const shifted_;
  Lattice<T> lattice_;
};

}  // namespace
}  // namespace pgn::crf

template <>
void pgn::crf_best_paths<pgn::kIsa>(PGN_CRF_INPUTS, bool validate, std::optional<int64_t> n, const Array& tags,
                                    const Array& scores) {
  using namespace crf;
  require(inputs_fit(emissions, transitions, start, end, mask));
  with_columns(emissions, [&]<class T>(T, auto columns) {
    const Problem<T> problem(emissions, transitions, start, end, mask);
    if (validate) reject_empty_rows(problem);
    const int64_t paths = n.value_or(1);
    if (paths == 0) return;
    const Moves<T> moves(problem, columns);
    const int64_t step_cost = 40 + int64_t(problem.tags) * (columns.padded() / kLanes<T> / 2 + 3 * (paths - 1));
    parallel_for(problem.batch, problem.length * step_cost, [&](int64_t first, int64_t last) {
      Decoder decoder(problem, columns, moves, paths);
      for (int64_t row = first; row < last; ++row)
        decoder.decode(row, tags.as<int64_t>() + row * paths * problem.length, scores.as<T>() + row * paths);
    });
  });
}

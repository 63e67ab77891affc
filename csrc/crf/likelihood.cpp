// The log-likelihood, its gradient and the marginals on the CPU, by the method in sums.h.
// A few rows of like length advance together: they share each read of the weights and fill each other's waits.
#include <numeric>
#include <vector>

#include "crf/cpu.h"
#include "crf/sums.h"

namespace pgn::crf {
namespace {

// As many rows as keep their sums in registers.
template <bool OneVector>
constexpr int kMostRows = OneVector ? 8 : 4;
constexpr int kTileVectors = kRegisters == 32 ? 4 : 2;
// How many steps' outer products are summed in T before they join a total in double.
constexpr int kPairsPerFlush = 96;
// A step may store a whole vector past its end, so each row of the trellis has this much to spare.
constexpr int64_t kTrellisSlack = 16;

// For positive normal x, or NaN.
template <class V>
PGN_INLINE V vlog(V x) {
  using T = Lane<V>;
  constexpr int kMantissa = std::numeric_limits<T>::digits - 1, kTerms = sizeof(T) == 4 ? 5 : 11;
  // x = 2^power * m, with m within a factor of sqrt(2) of 1; then log(m) = 2 atanh((m - 1) / (m + 1)).
  const IntVec<T> power = ((IntVec<T>(vabs(x))) - IntVec<T>(splat(T(0.70710678118654752440)))) >> kMantissa;
  const V m = V(IntVec<T>(vabs(x)) - (power << kMantissa)) + x * T(0);
  const V ratio = (m - T(1)) / (m + T(1)), square = ratio * ratio;
  V series = splat(T(2) / (2 * kTerms - 1));
  unroll<kTerms - 1>([&](auto term) PGN_INLINE_LAMBDA { series = series * square + T(2) / (2 * (kTerms - term) - 3); });
  return __builtin_convertvector(power, V) * T(0.69314718055994530942) + ratio * series;
}

// Products of two small probabilities are often subnormal, which some processors take a hundred cycles over.
class FlushToZero {
#if defined(__x86_64__)
 public:
  FlushToZero() { _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON); }
  ~FlushToZero() { _MM_SET_FLUSH_ZERO_MODE(saved_); }

 private:
  const unsigned saved_ = _MM_GET_FLUSH_ZERO_MODE();
#endif
};

// sums[r][v] += the sum over i < depth of left[r * row_stride + i * depth_stride] * vector v of right[i].
template <class T, int Rows, int Vectors>
PGN_INLINE void add_products(Vec<T> (&sums)[Rows][Vectors], const T* left, int64_t row_stride, int64_t depth_stride,
                             const T* right, int64_t right_stride, int depth) {
  for (int i = 0; i < depth; ++i, left += depth_stride, right += right_stride) {
    Vec<T> line[Vectors];
    unroll<Vectors>([&](auto v) PGN_INLINE_LAMBDA { line[v] = load(right + v * kLanes<T>); });
    unroll<Rows>([&](auto r) PGN_INLINE_LAMBDA {
      unroll<Vectors>([&](auto v) PGN_INLINE_LAMBDA { sums[r][v] += left[r * row_stride] * line[v]; });
    });
  }
}

// out = rows × matrix, all padded.
template <class T, bool OneVector>
void multiply(Columns<T, OneVector> columns, const T* rows, int count, const T* matrix, T* out) {
  const int64_t size = columns.padded();
  // A matrix too large for the cache is read in bands of a few rows, which the hardware can fetch ahead.
  const int band = OneVector || columns.tags <= 256 ? columns.tags : 16;
  with_constant<kMostRows<OneVector>>(count, [&](auto height) PGN_INLINE_LAMBDA {
    for (int first = 0; first < columns.tags; first += band)
      columns.template each_run<kTileVectors>(false, [&](int column, auto vectors) PGN_INLINE_LAMBDA {
        Vec<T> sums[decltype(height)::value][decltype(vectors)::value];
        const auto each_sum = [&](auto body) PGN_INLINE_LAMBDA {
          unroll<height>([&](auto r) PGN_INLINE_LAMBDA {
            unroll<vectors>([&](auto v)
                                PGN_INLINE_LAMBDA { body(sums[r][v], out + r * size + column + v * kLanes<T>); });
          });
        };
        each_sum([&](Vec<T>& sum, T* place) PGN_INLINE_LAMBDA { sum = first ? load(place) : Vec<T>{}; });
        add_products<T>(sums, rows + first, size, 1, matrix + first * size + column, size,
                        std::min(band, columns.tags - first));
        each_sum([&](Vec<T>& sum, T* place) PGN_INLINE_LAMBDA { store(place, sum); });
      });
  });
}

template <class T>
PGN_INLINE void add_to(double* totals, Vec<T> values) {
  typedef double Wide __attribute__((vector_size(kLanes<T> * sizeof(double)), aligned(sizeof(double))));
  *reinterpret_cast<Wide*>(totals) += __builtin_convertvector(values, Wide);
}

template <class T>
struct Weights {
  Buffer<T> ceilings, by_source, by_target;

  template <class Cut>
  Weights(const Problem<T>& problem, Cut columns, bool both_ways)
      : ceilings(columns.padded(), kForbidden<T>), by_source(int64_t(columns.padded()) * columns.padded()) {
    const int64_t size = columns.padded(), tags = problem.tags;
    for (int64_t from = 0; from < tags; ++from)
      columns.each([&](int column) PGN_INLINE_LAMBDA {
        store(&ceilings[column],
              vmax(columns.read(problem.transitions + from * tags, column), load(&ceilings[column])));
      });
    parallel_for(tags, size, [&](int64_t first, int64_t last) {
      for (int64_t from = first; from < last; ++from)
        columns.each([&](int column) PGN_INLINE_LAMBDA {
          const Vec<T> transitions = columns.read(problem.transitions + from * tags, column);
          store(&by_source[from * size + column], vexp(log_weight<T>(transitions, load(&ceilings[column]))));
        });
    });
    if (!both_ways) return;
    std::fill(&by_source[tags * size], &by_source[size * size], T(0));
    by_target = transposed(by_source.data(), size);
  }
};

// The rows, longest first, in groups. It does not depend on the number of threads, so neither does any sum.
struct Schedule {
  std::vector<int64_t> lengths, order;
  int64_t group_size, groups, steps = 0;

  template <class T, bool OneVector>
  Schedule(const Labels labels, Columns<T, OneVector>)
      : lengths(labels.batch, labels.length),
        order(labels.batch),
        group_size(std::clamp<int64_t>(ceil_div(labels.batch, 2), 1, kMostRows<OneVector>)),
        groups(ceil_div(labels.batch, group_size)) {
    std::iota(order.begin(), order.end(), 0);
    if (labels.mask.data || labels.ignores) {
      parallel_for(labels.batch, labels.length, [&](int64_t first, int64_t last) {
        for (int64_t row = first; row < last; ++row) {
          int64_t count = 0;
          for (int64_t position = 0; position < labels.length; ++position) count += labels.is_real(row, position);
          lengths[row] = count;
        }
      });
      std::sort(order.begin(), order.end(),
                [&](int64_t a, int64_t b) { return std::pair(lengths[b], a) < std::pair(lengths[a], b); });
    }
    for (const int64_t length : lengths) steps += length;
  }

  // In cycles, for one pass over a share of the steps. A small batch counts as free, which keeps it on one thread:
  // moving its trellis between cores would take longer than the work.
  int64_t cost(int64_t tags, int64_t shares) const {
    const int64_t cycles = steps * (40 + 2 * tags + tags * tags / 24);
    return cycles < 64000 ? 0 : cycles / shares;
  }
};

// One thread's passes over one group at a time.
template <class T, bool OneVector>
class Passes {
 public:
  Passes(const Problem<T>& problem, Columns<T, OneVector> columns, const Weights<T>& weights, const Schedule& schedule)
      : problem_(problem),
        columns_(columns),
        weights_(weights),
        schedule_(schedule),
        positions_(schedule.group_size * problem.length),
        scratch_((3 * kGroup + 2 * kPairsPerFlush) * int64_t(columns.padded())) {}

  // `trellis(slot, row)` says where a row's trellis is, if it has one.
  template <class Trellis>
  void select(int64_t group, Trellis&& trellis) {
    count_ = int(std::min(schedule_.group_size, problem_.batch - group * schedule_.group_size));
    for (int slot = 0; slot < count_; ++slot) {
      const int64_t row = schedule_.order[group * schedule_.group_size + slot];
      int64_t* positions = &positions_[slot * problem_.length];
      rows_[slot] = {row, find_steps(problem_, row, positions), positions, trellis(slot, row), 0, 0};
    }
  }

  void forward() {
    const auto columns = columns_;
    const int64_t size = columns.padded(), tags = columns.tags;
    const Table<const T> table = problem_.emissions;
    T *const alphas = scratch_.data(), *const masses = alphas + kGroup * size, *const incoming = masses + kGroup * size;
    int active = count_;
    while (active > 0 && rows_[active - 1].steps == 0) --active;
    for (int slot = 0; slot < active; ++slot)
      columns.each([&](int column) PGN_INLINE_LAMBDA {
        store(incoming + slot * size + column, columns.read_optional(problem_.start, column));
      });

    // Each stage runs over all the rows before the next begins, so that their long chains of waits overlap.
    for (int64_t step = 0; active > 0; ++step) {
      for (int slot = 0; slot < active; ++slot) {
        Row& row = rows_[slot];
        columns.prefetch(&table(row.index, row.positions[std::min(step + kStepsFetchedAhead, row.steps - 1)]));
        const T *emissions = &table(row.index, row.positions[step]), *in = incoming + slot * size;
        Vec<T> top = splat(kForbidden<T>);
        columns.each([&](int column)
                         PGN_INLINE_LAMBDA { top = vmax(top, load(in + column) + columns.read(emissions, column)); });
        const Vec<T> shift = shift_for<T>(splat(max_lanes(top)));
        row.log_partition += shift[0];
        columns.each([&](int column) PGN_INLINE_LAMBDA {
          const Vec<T> alpha = next_alpha<T>(load(in + column), columns.read(emissions, column), shift);
          store(alphas + slot * size + column, alpha);
          if (row.trellis) store(row.trellis + 2 * step * tags + column, alpha);
        });
      }
      for (; active > 0 && rows_[active - 1].steps == step + 1; --active) {
        const auto [shift, sum] = finish(alphas + (active - 1) * size, masses);
        rows_[active - 1].log_partition += shift + std::log(sum);
      }
      if (active == 0) break;

      for (int64_t at = 0; at < active * size; at += kLanes<T>) store(masses + at, vexp(load(alphas + at)));
      multiply(columns, masses, active, weights_.by_source.data(), incoming);
      for (int slot = 0; slot < active; ++slot)
        columns.each([&](int column) PGN_INLINE_LAMBDA {
          const Vec<T> inflow = load(incoming + slot * size + column);
          if (T* trellis = rows_[slot].trellis) store(trellis + (2 * step + 1) * tags + column, inflow);
          Vec<T> logs = vlog(inflow) + load(&weights_.ceilings[column]);
          if (bits(inflow < kFaint<T>)) [[unlikely]]
            logs = inflow < kFaint<T> ? exact_incoming(alphas + slot * size, column) : logs;
          store(incoming + slot * size + column, logs);
        });
    }
  }

  void write_log_likelihoods(T* out) const {
    for (int slot = 0; slot < count_; ++slot) {
      const Row& row = rows_[slot];
      double gold = 0;
      int previous = -1;
      for (int64_t step = 0; step < row.steps; ++step) {
        const int tag = gold_tag(row, step);
        gold += gold_score(problem_, row.index, row.positions[step], previous, tag, step + 1 == row.steps);
        previous = tag;
      }
      out[row.index] = T(log_likelihood_of(gold, row.log_partition));
    }
  }

  // `totals` is [K + 2, padded]: the gradients of the transitions, the start and the end.
  void add_gradients(const StridedArray& grad, double divisor, Table<T> grad_emissions, double* totals) {
    for (int slot = 0; slot < count_; ++slot)
      rows_[slot].scale = T(-grad.as<T>()[rows_[slot].index * grad.stride[0]] / divisor);
    backward(grad_emissions, totals);
    const int64_t size = columns_.padded(), tags = columns_.tags;
    for (int slot = 0; slot < count_; ++slot) {
      const Row row = rows_[slot];
      int64_t previous = tags;
      for (int64_t step = 0; step < row.steps; ++step) {
        const int tag = gold_tag(row, step);
        grad_emissions(row.index, row.positions[step], tag) -= row.scale;
        totals[previous * size + tag] -= row.scale;
        previous = tag;
      }
      if (row.steps > 0) totals[(tags + 1) * size + previous] -= row.scale;
    }
  }

  void write_marginals(Table<T> out) {
    for (int slot = 0; slot < count_; ++slot) rows_[slot].scale = 1;
    backward(out, nullptr);
  }

  // Adds the outer products that are waiting.
  void flush(double* totals) {
    const auto columns = columns_;
    const int64_t size = columns.padded();
    constexpr int kHeight = std::min(4, kLanes<T>);  // divides the padded size
    if (totals && pairs_ > 0)
      columns.template each_run<kTileVectors>(false, [&](int column, auto vectors) PGN_INLINE_LAMBDA {
        for (int first = 0; first < columns.tags; first += kHeight) {
          Vec<T> sums[kHeight][decltype(vectors)::value] = {};
          add_products<T>(sums, senders() + first, 1, size, receivers() + column, size, pairs_);
          unroll<kHeight>([&](auto r) PGN_INLINE_LAMBDA {
            if (first + r >= columns.tags) return;
            unroll<vectors>([&](auto v) PGN_INLINE_LAMBDA {
              const int64_t at = (first + r) * size + column + v * kLanes<T>;
              add_to<T>(totals + at, sums[r][v] * load(&weights_.by_source[at]));
            });
          });
        }
      });
    pairs_ = 0;
  }

 private:
  static constexpr int kGroup = kMostRows<OneVector>;

  struct Row {
    int64_t index, steps;
    const int64_t* positions;
    T* trellis;  // each step's alpha, then the next step's inflow
    double log_partition;
    T scale;  // of its marginals
  };

  T* senders() const { return &scratch_[3 * kGroup * int64_t(columns_.padded())]; }
  T* receivers() const { return senders() + kPairsPerFlush * int64_t(columns_.padded()); }

  PGN_INLINE int gold_tag(const Row& row, int64_t step) const {
    const int64_t tag = problem_.gold(row.index, row.positions[step]);
    if (!problem_.is_tag(tag)) reject_tag(row.index, row.positions[step], tag, problem_.tags);
    return int(tag);
  }

  // Adds the end scores to a row's last alpha, and writes the terms of the sum.
  ShiftedSum<double> finish(const T* alpha, T* terms) const {
    Vec<T> top = splat(kForbidden<T>);
    columns_.each([&](int column) PGN_INLINE_LAMBDA {
      top = vmax(top, columns_.read(alpha, column) + columns_.read_optional(problem_.end, column));
    });
    const Vec<T> shift = shift_for<T>(splat(max_lanes(top)));
    columns_.each([&](int column) PGN_INLINE_LAMBDA {
      const Vec<T> end = columns_.read_optional(problem_.end, column);
      store(terms + column, vexp(next_alpha<T>(columns_.read(alpha, column), end, shift)));
    });
    return {shift[0], std::accumulate(terms, terms + columns_.tags, 0.0)};
  }

  void rescale(T* marginals) const {
    Vec<T> sums{};
    columns_.each([&](int column) PGN_INLINE_LAMBDA { sums += load(marginals + column); });
    const T sum = sum_lanes(sums);
    if (sum != 0)
      columns_.each([&](int column) PGN_INLINE_LAMBDA { store(marginals + column, load(marginals + column) / sum); });
  }

  PGN_INLINE Vec<T> arrival(const T* alpha, int from, int column) const {
    return alpha[from] + columns_.read(problem_.transitions + int64_t(from) * columns_.tags, column);
  }

  ShiftedSum<Vec<T>> sum_arrivals(const T* alpha, int column) const {
    return sum_exactly<T>(
        columns_.tags, [&](int from) PGN_INLINE_LAMBDA { return arrival(alpha, from, column); },
        [](Vec<T> x) PGN_INLINE_LAMBDA { return vexp(x); });
  }

  [[gnu::noinline]] Vec<T> exact_incoming(const T* alpha, int column) const {
    const auto [shift, sum] = sum_arrivals(alpha, column);
    return sum == 0 ? splat(kForbidden<T>) : shift + vlog(sum);
  }

  // Hands the marginals of a vector's faint tags back to the step before.
  [[gnu::noinline]] void pass_back_exactly(const T* alpha, int column, Vec<T> faint_marginals, T scale, T* earlier,
                                           double* totals) const {
    const auto [shift, sum] = sum_arrivals(alpha, column);
    const Vec<T> share = sum == 0 ? Vec<T>{} : faint_marginals / sum;
    for (int from = 0; from < columns_.tags; ++from) {
      const Vec<T> pairs = vexp(arrival(alpha, from, column) - shift) * share;
      earlier[from] += sum_lanes(pairs);
      if (totals) add_to<T>(totals + int64_t(from) * columns_.padded() + column, pairs * scale);
    }
  }

  // Writes each row's marginals times its scale, and adds the same multiple of its expected counts to `totals`.
  void backward(const Table<T> out, double* totals) {
    const auto columns = columns_;
    const int64_t size = columns.padded(), tags = columns.tags;
    T *marginals = scratch_.data(), *earlier = marginals + kGroup * size;
    const auto count = [&](int slot, int64_t totals_row) PGN_INLINE_LAMBDA {
      if (!totals) return;
      columns.each([&](int column) PGN_INLINE_LAMBDA {
        add_to<T>(totals + totals_row * size + column, load(marginals + slot * size + column) * rows_[slot].scale);
      });
    };
    for (int slot = 0; slot < count_; ++slot) clear_padding(rows_[slot], out);

    int active = 0;
    for (int64_t step = rows_[0].steps - 1; step >= 0; --step) {
      for (; active < count_ && rows_[active].steps == step + 1; ++active) {
        finish(rows_[active].trellis + 2 * step * tags, marginals + active * size);
        rescale(marginals + active * size);
        count(active, tags + 1);
      }
      for (int slot = 0; slot < active; ++slot) {
        const Row& row = rows_[slot];
        if (step % kStepsPerRescale == kStepsPerRescale - 1) rescale(marginals + slot * size);
        const int64_t ahead = std::max<int64_t>(step - kStepsFetchedAhead, 0);
        columns.prefetch(&out(row.index, row.positions[ahead]));
        columns.prefetch(row.trellis + 2 * ahead * tags);  // another core may have written it
        columns.prefetch(row.trellis + (2 * ahead + 1) * tags);
        T* place = &out(row.index, row.positions[step]);
        columns.each([&](int column) PGN_INLINE_LAMBDA {
          store(place + column, load(marginals + slot * size + column) * row.scale, tags - column);
        });
        if (step == 0) count(slot, tags);
      }
      if (step == 0) break;

      if (pairs_ + active > kPairsPerFlush) flush(totals);
      T *const sent = senders() + pairs_ * size, *const received = receivers() + pairs_ * size;
      pairs_ += active;
      const auto faint_marginals = [&](int slot, int column, Vec<T>& inflow) PGN_INLINE_LAMBDA {
        inflow = columns.read(rows_[slot].trellis + (2 * step - 1) * tags, column, 1);
        return inflow < kFaint<T> ? load(marginals + slot * size + column) : Vec<T>{};
      };
      Vec<T> faint{}, inflow;
      for (int slot = 0; slot < active; ++slot)
        columns.each([&](int column) PGN_INLINE_LAMBDA {
          const int64_t at = slot * size + column;
          const Vec<T> owed = faint_marginals(slot, column, inflow);
          faint = owed > faint ? owed : faint;  // not a sum, where one row's NaN would hide another's
          store(received + at, load(marginals + at) * (inflow < kFaint<T> ? Vec<T>{} : T(1) / inflow));
        });
      multiply(columns, received, active, weights_.by_target.data(), earlier);
      for (int slot = 0; slot < active; ++slot)
        columns.each([&](int column) PGN_INLINE_LAMBDA {
          const int64_t at = slot * size + column;
          const Vec<T> mass = vexp(columns.read(rows_[slot].trellis + (2 * step - 2) * tags, column));
          store(earlier + at, load(earlier + at) * mass);
          store(sent + at, mass * rows_[slot].scale);
        });
      if (bits(faint > kFaint<T>)) [[unlikely]]
        for (int slot = 0; slot < active; ++slot)
          columns.each([&](int column) PGN_INLINE_LAMBDA {
            const Vec<T> owed = faint_marginals(slot, column, inflow);
            if (!bits(owed > kFaint<T>)) return;
            pass_back_exactly(rows_[slot].trellis + (2 * step - 2) * tags, column, owed, rows_[slot].scale,
                              earlier + slot * size, totals);
          });
      std::swap(marginals, earlier);
    }
  }

  void clear_padding(const Row row, const Table<T> out) const {
    const auto columns = columns_;
    int64_t position = 0;
    for (int64_t step = 0; step <= row.steps && row.steps < problem_.length; ++step, ++position)
      for (const int64_t next = step < row.steps ? row.positions[step] : problem_.length; position < next; ++position)
        columns.each([&](int column) PGN_INLINE_LAMBDA {
          store(&out(row.index, position, column), Vec<T>{}, columns.tags - column);
        });
  }

  const Problem<T>& problem_;
  const Columns<T, OneVector> columns_;
  const Weights<T>& weights_;
  const Schedule& schedule_;
  const Buffer<int64_t> positions_;
  const Buffer<T> scratch_;  // three rows for each of the group, then the senders and receivers of waiting pairs
  [[maybe_unused]] const FlushToZero flush_to_zero_{};
  Row rows_[kGroup];
  int count_ = 0, pairs_ = 0;
};

template <class T>
auto rows_of(const Array& trellis) {
  return [&](int, int64_t row) { return trellis ? trellis.as<T>() + row * trellis.shape[1] : nullptr; };
}

}  // namespace
}  // namespace pgn::crf

template <>
void pgn::crf_forward<pgn::kIsa>(PGN_CRF_INPUTS, PGN_CRF_TARGETS, bool validate, bool, const Array& log_likelihood,
                                 const Array& trellis) {
  using namespace crf;
  require(inputs_fit(emissions, transitions, start, end, mask) && tags.is({emissions.shape[0], emissions.shape[1]}));
  with_columns(emissions, [&]<class T>(T, auto columns) {
    const Problem<T> problem(emissions, transitions, start, end, mask, tags, ignore_index, batch_first);
    if (validate) reject_empty_rows(problem);

    const Weights<T> weights(problem, columns, false);
    const Schedule schedule(problem, columns);
    const Buffer<T> unreduced(problem.batch);
    T* const rows = reduction == kNone ? log_likelihood.as<T>() : unreduced.data();
    parallel_for(schedule.groups, schedule.cost(problem.tags, schedule.groups), [&](int64_t first, int64_t last) {
      Passes passes(problem, columns, weights, schedule);
      for (int64_t group = first; group < last; ++group) {
        passes.select(group, rows_of<T>(trellis));
        passes.forward();
        passes.write_log_likelihoods(rows);
      }
    });
    if (reduction == kNone) return;
    const double sum = std::accumulate(rows, rows + problem.batch, 0.0);
    *log_likelihood.as<T>() = T(sum / divisor(reduction, problem.batch, schedule.steps));
  });
}

template <>
void pgn::crf_backward<pgn::kIsa>(PGN_CRF_INPUTS, PGN_CRF_TARGETS, const Array& trellis, const StridedArray& grad,
                                  const StridedArray& grad_emissions, const Array& grad_transitions,
                                  const Array& grad_start, const Array& grad_end) {
  using namespace crf;
  const int64_t batch = emissions.shape[batch_first ? 0 : 1], length = emissions.shape[batch_first ? 1 : 0];
  require(inputs_fit(emissions, transitions, start, end, mask) && tags.is({emissions.shape[0], emissions.shape[1]}) &&
          trellis.is({batch, 2 * length * emissions.shape[2] + kTrellisSlack}) &&
          (reduction == kNone ? grad.is({batch}) : grad && grad.rank == 0));
  with_columns(emissions, [&]<class T>(T, auto columns) {
    const Problem<T> problem(emissions, transitions, start, end, mask, tags, ignore_index, batch_first);
    const Weights<T> weights(problem, columns, true);
    const Schedule schedule(problem, columns);
    // Each share of the groups has totals of its own. There are few enough that adding them up costs little.
    const int64_t count = problem.tags, size = columns.padded(), cells = (count + 2) * size;
    const int64_t affordable = std::min({schedule.steps / kPairsPerFlush, (int64_t{1} << 22) / cells, int64_t{64}});
    const int64_t shares = std::clamp<int64_t>(schedule.groups, 1, std::max<int64_t>(affordable & ~1, 2));
    const Buffer<double> totals(shares * cells);
    parallel_for(shares, 2 * schedule.cost(count, shares), [&](int64_t first, int64_t last) {
      Passes passes(problem, columns, weights, schedule);
      for (int64_t share = first; share < last; ++share) {
        double* own = &totals[share * cells];
        std::fill_n(own, cells, 0.0);
        for (int64_t group = share; group < schedule.groups; group += shares) {
          passes.select(group, rows_of<T>(trellis));
          passes.add_gradients(grad, divisor(reduction, problem.batch, schedule.steps),
                               Table<T>(batch_major(grad_emissions, batch_first)), own);
        }
        passes.flush(own);
      }
    });
    parallel_for(count + 2, shares * size / 2, [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) {
        double* sums = &totals[row * size];
        for (int64_t share = 1; share < shares; ++share)
          for (int64_t column = 0; column < size; ++column) sums[column] += sums[share * cells + column];
        T* out = row < count ? grad_transitions.as<T>() + row * count : (row == count ? grad_start : grad_end).as<T>();
        std::copy_n(sums, count, out);
      }
    });
  });
}

template <>
void pgn::crf_posteriors<pgn::kIsa>(PGN_CRF_INPUTS, bool validate, const StridedArray& marginals) {
  using namespace crf;
  require(inputs_fit(emissions, transitions, start, end, mask));
  with_columns(emissions, [&]<class T>(T, auto columns) {
    const Problem<T> problem(emissions, transitions, start, end, mask);
    if (validate) reject_empty_rows(problem);
    if (!marginals) return;
    const Weights<T> weights(problem, columns, true);
    const Schedule schedule(problem, columns);
    const int64_t trellis_size = 2 * schedule.lengths[schedule.order[0]] * problem.tags + kTrellisSlack;
    parallel_for(schedule.groups, 2 * schedule.cost(problem.tags, schedule.groups), [&](int64_t first, int64_t last) {
      Passes passes(problem, columns, weights, schedule);
      const Buffer<T> trellis(schedule.group_size * trellis_size);
      for (int64_t group = first; group < last; ++group) {
        passes.select(group, [&](int slot, int64_t) { return &trellis[slot * trellis_size]; });
        passes.forward();
        passes.write_marginals(Table<T>(marginals));
      }
    });
  });
}

// The log-likelihood, its gradient and the marginals, by the forward-backward algorithm in crf/sums.h.
//
//     alpha[t][j] = logsumexp over i of (alpha[t - 1][i] + transitions[i][j]) + emissions[t][j]
//     log-likelihood = score(gold path) - logsumexp over j of (alpha[last][j] + end[j])
//     its gradient by emissions[t][j] = [gold[t] = j] - P(tag[t] = j)
#include "crf_pairs.cuh"

namespace pgn::crf {
namespace {

template <class T>
struct Weights {
  T *ceilings, *by_source, *by_target;
};

constexpr int kWeightThreads = 128;

// weight[i][j] = exp(transitions[i][j] - max over i of transitions[i][j]). A block takes a column.
template <class T>
__global__ void __launch_bounds__(kWeightThreads) weights_kernel(DeviceProblem<T> problem, Weights<T> weights) {
  Block<T, 0, 0> block(problem.tags, nullptr, 0);
  const int64_t to = blockIdx.x, tags = problem.tags;
  T top = kForbidden<T>;
  block.each_tag([&](int from) { top = fmax(top, problem.transition(from, to)); });
  const T ceiling = block.max(top);
  if (threadIdx.x == 0) weights.ceilings[to] = ceiling;
  block.each_tag([&](int from) {
    const T weight = exp(log_weight<T>(problem.transition(from, to), ceiling));
    weights.by_source[from * tags + to] = weights.by_target[to * tags + from] = weight;
  });
}

template <class T>
Weights<T> make_weights(const DeviceProblem<T>& problem) {
  const int64_t tags = problem.tags;
  const Weights<T> weights{workspace<T>(tags), workspace<T>(tags * tags), workspace<T>(tags * tags)};
  cuda::launch(weights_kernel<T>, tags, kWeightThreads, 0, problem, weights);
  return weights;
}

template <class T>
__global__ void __launch_bounds__(kMostThreads)
    reduce_kernel(int64_t batch, Steps steps, int reduction, const T* values, int64_t count, T* out) {
  Block<T, 0, 0> block(0, nullptr, 0);
  double sum = 0, all_steps = 0;
  for (int64_t index = threadIdx.x; index < count; index += blockDim.x) sum += values[index];
  for (int64_t row = threadIdx.x; row < batch; row += blockDim.x) all_steps += steps.counts[row];
  sum = block.sum(sum);
  all_steps = block.sum(all_steps);
  if (threadIdx.x == 0) *out = T(sum / divisor(reduction, batch, int64_t(all_steps)));
}

// The sum of `values` over the reduction's divisor.
template <class T>
T* reduce(const Labels& labels, const Steps& steps, int reduction, const T* values, int64_t count, T* out) {
  cuda::launch(reduce_kernel<T>, 1, kMostThreads, 0, labels.batch, steps, reduction, values, count, out);
  return out;
}

template <class T>
__device__ __forceinline__ ShiftedSum<T> sum_arrivals(const DeviceProblem<T>& problem, const T* alpha, int to) {
  return sum_exactly<T>(
      problem.tags, [&](int from) { return alpha[from] + problem.transition(from, to); }, [](T x) { return exp(x); });
}

// Adds the end scores to a row's last alpha, and writes the terms of the sum.
template <class T, class Threads>
__device__ __forceinline__ ShiftedSum<double> finish(Threads& block, const DeviceProblem<T>& problem, const T* alpha,
                                                     T* terms) {
  T top = kForbidden<T>;
  block.each_tag([&](int tag) { top = fmax(top, alpha[tag] + problem.end_score(tag)); });
  const T shift = shift_for<T>(block.max(top));
  double sum = 0;
  block.each_tag([&](int tag) { sum += terms[tag] = exp(next_alpha<T>(alpha[tag], problem.end_score(tag), shift)); });
  return {shift, block.sum(sum)};
}

namespace forward {

enum Vector { kIncoming, kAlpha, kMass, kCeiling, kEmissions, kVectors = kEmissions + kStaged };

// Either output may be null.
template <class T, int Width>
__global__ void __launch_bounds__(kThreadLimit<Width>)
    kernel(DeviceProblem<T> problem, Steps steps, Weights<T> weights, T* spill, Trellis<T> trellis, T* log_likelihood) {
  Block<T, Width, kVectors> block(problem.tags, spill, 0);
  const Columns<T, Width> columns(weights.by_source, problem.tags);
  T *const incoming = block.vector(kIncoming), *const alpha = block.vector(kAlpha), *const mass = block.vector(kMass);
  block.each_tag([&](int tag) { block.vector(kCeiling)[tag] = weights.ceilings[tag]; });

  for (int64_t row = blockIdx.x; row < problem.batch; row += gridDim.x) {
    const int64_t count = steps.counts[row], *const positions = steps.positions + row * problem.length;
    double log_partition = 0;
    for (int64_t step = 0; step < count; ++step) {
      const int slot = int(step) & (kStaged - 1);
      if (slot == 0) block.stage_emissions(kEmissions, problem.emissions, row, positions + step, count - step);
      const T* const emissions = block.vector(kEmissions + slot);
      T top = kForbidden<T>;
      block.each_tag([&](int tag) {
        T arrived;
        if (step == 0) {
          arrived = problem.start_score(tag);
        } else {
          const T inflow = columns.dot(mass, tag);
          if (trellis.data) trellis.inflow(row, step)[tag] = inflow;
          arrived = log(inflow) + block.vector(kCeiling)[tag];
          if (inflow < kFaint<T>) {
            const ShiftedSum<T> exact = sum_arrivals(problem, alpha, tag);
            arrived = exact.shift + log(exact.sum);
          }
        }
        incoming[tag] = arrived;
        top = fmax(top, arrived + emissions[tag]);
      });
      const T shift = shift_for<T>(block.max(top));
      log_partition += shift;
      block.each_tag([&](int tag) {
        const T next = next_alpha<T>(incoming[tag], emissions[tag], shift);
        alpha[tag] = next;
        mass[tag] = exp(next);
        if (trellis.data) trellis.alpha(row, step)[tag] = next;
      });
      __syncthreads();
    }
    if (!log_likelihood) continue;

    if (count > 0) {
      const ShiftedSum<double> last = finish(block, problem, alpha, incoming);
      log_partition += last.shift + log(last.sum);
    }
    double gold = 0;
    for (int64_t step = threadIdx.x; step < count; step += blockDim.x) {
      const int* tag = steps.gold + row * problem.length + step;
      gold += gold_score(problem, row, positions[step], step > 0 ? tag[-1] : -1, *tag, step + 1 == count);
    }
    gold = block.sum(gold);
    if (threadIdx.x == 0) log_likelihood[row] = T(log_likelihood_of(gold, log_partition));
  }
}

template <class T, int Width>
void launch(const RowGrid<T, Width>& grid, const DeviceProblem<T>& problem, const Steps& steps,
            const Weights<T>& weights, const Trellis<T>& trellis, T* log_likelihood) {
  cuda::launch(kernel<T, Width>, grid.blocks, grid.threads, 0, problem, steps, weights, grid.spill(kVectors), trellis,
               log_likelihood);
}

}  // namespace forward

namespace backward {

// Steps take turns between the two kReceived. A step's marginal replaces its staged inflow.
enum Vector {
  kMarginal,
  kShare,
  kShift,
  kReceived,
  kMasses = kReceived + 2,
  kInflows = kMasses + kStaged,
  kVectors = kInflows + kStaged
};

template <class T, int Width>
struct RowPass {
  Block<T, Width, kVectors>& block;
  const Columns<T, Width>& columns;
  const DeviceProblem<T>& problem;
  const Trellis<T>& trellis;
  const PairTerms<T>& terms;
  int64_t row, count;
  const int64_t* positions;
  const int* gold;
  T grad;

  __device__ __forceinline__ void run(const FloatTable<T>& out) {
    finish(block, problem, trellis.alpha(row, count - 1), block.vector(kMarginal));
    rescale();
    write_edge(1, count - 1);
    for (int64_t first = (count - 1) / kStaged * kStaged; first >= 0; first -= kStaged) {
      const int size = int(count - first < kStaged ? count - first : kStaged);
      if (first % kStepsPerRescale == kStepsPerRescale - kStaged) rescale();
      block.stage(kMasses, size,
                  [&](int s, int tag) { return first + s > 0 ? exp(trellis.alpha(row, first + s - 1)[tag]) : 0; });
      block.stage(kInflows, size,
                  [&](int s, int tag) { return first + s > 0 ? trellis.inflow(row, first + s)[tag] : 0; });
      for (int s = size - 1; s >= 0; --s) pass_back(first + s, s);
      write_marginals(out, first, size);
    }
    write_edge(0, 0);
  }

  __device__ __forceinline__ T result(T marginal, bool is_gold) const {
    return gold ? grad * (T(is_gold) - marginal) : marginal;
  }

  __device__ __forceinline__ void rescale() {
    T* const marginal = block.vector(kMarginal);
    double own = 0;
    block.each_tag([&](int tag) { own += marginal[tag]; });
    if (const T sum = T(block.sum(own)); sum != 0) block.each_tag([&](int tag) { marginal[tag] /= sum; });
  }

  __device__ __forceinline__ void write_edge(int edge, int64_t step) const {
    if (!gold) return;
    block.each_tag([&](int tag) {
      terms.edges[(2 * row + edge) * problem.tags + tag] = result(block.vector(kMarginal)[tag], gold[step] == tag);
    });
  }

  __device__ __forceinline__ void write_marginals(const FloatTable<T>& out, int64_t first, int size) const {
    out.with_row(row, [&](auto* values) {
      using Stored = std::remove_pointer_t<decltype(values)>;
      block.each_tag([&](int tag) {
#pragma unroll 8
        for (int s = 0; s < kStaged; ++s) {
          const int64_t step = first + min(s, size - 1), at = __ldg(positions + step) * out.position_stride + tag;
          const T value = result(block.vector(kInflows + s)[tag], gold && __ldg(gold + step) == tag);
          if (s < size) values[at] = Stored(value);
        }
      });
    });
  }

  // From the marginals of `step` to those of the step before.
  __device__ __forceinline__ void pass_back(int64_t step, int slot) {
    T *const marginal = block.vector(kMarginal), *const received = block.vector(kReceived + (slot & 1));
    const int64_t at = (row * problem.length + step) * problem.tags;
    bool needs_exact_pass = false;
    block.each_tag([&](int tag) {
      const T own = marginal[tag], inflow = block.vector(kInflows + slot)[tag];
      block.vector(kInflows + slot)[tag] = own;
      if (step == 0) return;
      const T value = inflow < kFaint<T> ? 0 : own * (1 / inflow);
      received[tag] = value;
      if (gold) terms.received[at + tag] = value;
      needs_exact_pass |= inflow < kFaint<T> && own > kFaint<T>;
    });
    if (step == 0) return;
    needs_exact_pass = __syncthreads_or(needs_exact_pass);
    block.each_tag([&](int tag) { marginal[tag] = columns.dot(received, tag) * block.vector(kMasses + slot)[tag]; });
    if (needs_exact_pass) pass_back_exactly(step, block.vector(kInflows + slot), at);
  }

  __device__ __forceinline__ void pass_back_exactly(int64_t step, const T* later, int64_t at) {
    T *const shares = block.vector(kShare), *const shifts = block.vector(kShift);
    const T* const alpha = trellis.alpha(row, step - 1);
    block.each_tag([&](int tag) {
      shares[tag] = 0;
      if (!(trellis.inflow(row, step)[tag] < kFaint<T> && later[tag] > kFaint<T>)) return;
      const ShiftedSum<T> exact = sum_arrivals(problem, alpha, tag);
      if (exact.sum == 0) return;
      shares[tag] = later[tag] / exact.sum;
      shifts[tag] = exact.shift;
      if (gold) terms.received[at + tag] = -shares[tag], terms.shifts[at + tag] = exact.shift;
    });
    __syncthreads();
    block.each_tag([&](int from) {
      T sum = 0;
      for (int to = 0; to < problem.tags; ++to)
        if (shares[to] != 0) sum += exp(alpha[from] + problem.transition(from, to) - shifts[to]) * shares[to];
      block.vector(kMarginal)[from] += sum;
    });
  }
};

// Writes the gradient of the emissions or, with no gold tags, the marginals.
template <class T, int Width>
__global__ void __launch_bounds__(kThreadLimit<Width>)
    kernel(DeviceProblem<T> problem, Steps steps, Weights<T> weights, T* spill, Trellis<T> trellis, PairTerms<T> terms,
           FloatTable<T> out) {
  Block<T, Width, kVectors> block(problem.tags, spill, 0);
  const Columns<T, Width> columns(weights.by_target, problem.tags);
  for (int64_t row = blockIdx.x; row < problem.batch; row += gridDim.x) {
    const int64_t count = steps.counts[row], offset = row * problem.length;
    // All positions, which is quicker than looking up the masked ones. The same thread then writes the real ones.
    if (count < problem.length)
      out.with_row(row, [&](auto* values) {
        using Stored = std::remove_pointer_t<decltype(values)>;
        for (int64_t position = 0; position < problem.length; ++position)
          block.each_tag([&](int tag) { values[position * out.position_stride + tag] = Stored(T(0)); });
      });
    if (count == 0) continue;
    const int* const gold = steps.gold ? steps.gold + offset : nullptr;
    const T grad = gold ? terms.grad[row * terms.grad_stride] : 0;
    RowPass<T, Width>{block, columns, problem, trellis, terms, row, count, steps.positions + offset, gold, grad}.run(
        out);
  }
}

template <class T, int Width>
void launch(const RowGrid<T, Width>& grid, const DeviceProblem<T>& problem, const Steps& steps,
            const Weights<T>& weights, const Trellis<T>& trellis, const PairTerms<T>& terms, const StridedArray& out) {
  cuda::launch(kernel<T, Width>, grid.blocks, grid.threads, 0, problem, steps, weights, grid.spill(kVectors), trellis,
               terms, FloatTable<T>(out));
}

}  // namespace backward
}  // namespace
}  // namespace pgn::crf

namespace pgn::cuda {

using namespace crf;

void crf_forward(PGN_CRF_INPUTS, PGN_CRF_TARGETS, bool validate, bool, const Array& log_likelihood,
                 const Array& trellis) {
  with_float_type(transitions, [&](auto zero) {
    using T = decltype(zero);
    const DeviceProblem<T> problem(emissions, transitions, start, end, mask, tags, ignore_index, batch_first);
    const Weights<T> weights = make_weights(problem);
    const Steps steps = find_steps(problem, validate);
    const Trellis<T> kept{trellis.as<T>(), trellis.shape[1], problem.tags};
    T* const rows = reduction == kNone ? log_likelihood.as<T>() : workspace<T>(problem.batch);
    with_row_grid<T>(problem, [&](const auto& grid) { forward::launch(grid, problem, steps, weights, kept, rows); });
    if (reduction != kNone) reduce(problem, steps, reduction, rows, problem.batch, log_likelihood.as<T>());
  });
}

void crf_backward(PGN_CRF_INPUTS, PGN_CRF_TARGETS, const Array& trellis, const StridedArray& grad,
                  const StridedArray& grad_emissions, const Array& grad_transitions, const Array& grad_start,
                  const Array& grad_end) {
  with_float_type(transitions, [&](auto zero) {
    using T = decltype(zero);
    const DeviceProblem<T> problem(emissions, transitions, start, end, mask, tags, ignore_index, batch_first);
    const Weights<T> weights = make_weights(problem);
    const Steps steps = find_steps(problem, false);
    const Trellis<T> kept{trellis.as<T>(), trellis.shape[1], problem.tags};
    const int64_t size = problem.batch * problem.length * problem.tags;
    const T* scaled = grad.as<T>();
    if (reduction == kMean || reduction == kTokenMean)
      scaled = reduce(problem, steps, reduction, scaled, 1, workspace<T>(1));
    const PairTerms<T> terms{scaled, grad.stride[0], workspace<T>(size), workspace<T>(size),
                             workspace<T>(2 * problem.batch * problem.tags)};
    with_row_grid<T>(problem, [&](const auto& grid) {
      backward::launch(grid, problem, steps, weights, kept, terms, batch_major(grad_emissions, batch_first));
    });
    sum_pairs(problem, steps, kept, terms, weights.by_source, grad_transitions.as<T>(), grad_start.as<T>(),
              grad_end.as<T>());
  });
}

void crf_posteriors(PGN_CRF_INPUTS, bool validate, const StridedArray& marginals) {
  with_float_type(transitions, [&](auto zero) {
    using T = decltype(zero);
    const DeviceProblem<T> problem(emissions, transitions, start, end, mask);
    const Weights<T> weights = make_weights(problem);
    const Steps steps = find_steps(problem, validate);
    const int64_t row_size = 2 * problem.length * problem.tags;
    const Trellis<T> trellis{workspace<T>(problem.batch * row_size), row_size, problem.tags};
    with_row_grid<T>(problem, [&](const auto& grid) {
      forward::launch(grid, problem, steps, weights, trellis, static_cast<T*>(nullptr));
      backward::launch(grid, problem, steps, weights, trellis, PairTerms<T>{}, marginals);
    });
  });
}

}  // namespace pgn::cuda

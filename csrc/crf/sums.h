// The arithmetic of the forward and backward passes that the CPU and CUDA kernels share. V is a scalar or a vector.
//
// Forward. alpha[j] is the log of the summed paths that reach tag j, less a shift that keeps the largest near 0.
// With weight[i][j] = exp(transitions[i][j] - ceiling[j]), where ceiling[j] is the column's largest,
//     inflow[j] = sum over i of exp(alpha[i]) * weight[i][j]
//     next alpha[j] = log(inflow[j]) + ceiling[j] + emission[j] - shift
// so a step is a matrix-vector product. A faint inflow may have lost terms to underflow, and is summed again as logs.
//
// Backward. The marginals of a step follow from the next step's, with no logs:
//     pair[i][j] = exp(alpha[i]) * weight[i][j] * next marginal[j] / inflow[j],   marginal[i] = sum over j
// The trellis keeps each step's inflow and alpha for it.
#pragma once

#include "crf/problem.h"

namespace pgn::crf {

// Far above what underflow can take from a sum, and its reciprocal far below overflow.
template <class T>
constexpr T kFaint = sizeof(T) == 4 ? 1e-20 : 1e-200;

// Rounding makes the marginals' sum drift from 1, so it is reset this often.
constexpr int kStepsPerRescale = 64;

// What to take off values whose largest is `top`. When all are -inf they stay so, where -inf - -inf would be NaN.
template <class T, class V>
PGN_HOST_DEVICE V shift_for(V top) {
  return top == kForbidden<T> ? V{} : top;
}

// A column that is all forbidden gets weights of 1, so as not to look faint: its ceiling of -inf does the forbidding.
template <class T, class V>
PGN_HOST_DEVICE V log_weight(V transition, V ceiling) {
  return transition == ceiling && ceiling == kForbidden<T> ? V{} : transition - ceiling;
}

// Taking the shift off first keeps the low bits that adding a large emission would round away. The cap acts only on
// scores so large that their rounding error would overflow exp.
template <class T, class V>
PGN_HOST_DEVICE V next_alpha(V incoming, V emission, V shift) {
  const V alpha = (emission - shift) + incoming;
  return alpha > T(8) ? V{} + T(8) : alpha;
}

// log(sum of exp(term(i))) is shift + log(sum).
template <class V>
struct ShiftedSum {
  V shift, sum;
};

template <class T, class Term, class Exp>
PGN_HOST_DEVICE auto sum_exactly(int count, Term term, Exp exp) {
  using V = decltype(term(0));
  V top = V{} + kForbidden<T>, sum{};
  for (int i = 0; i < count; ++i) {
    const V value = term(i);
    top = value > top ? value : top;
  }
  const V shift = shift_for<T>(top);
  for (int i = 0; i < count; ++i) sum += exp(term(i) - shift);
  return ShiftedSum<V>{shift, sum};
}

// What a step adds to the gold path's score. `previous` is -1 at the first step.
template <class T, class Emissions>
PGN_HOST_DEVICE double gold_score(const Problem<T, Emissions>& problem, int64_t row, int64_t position, int previous,
                                  int tag, bool last) {
  const double arrival = previous < 0 ? problem.start_score(tag) : problem.transition(previous, tag);
  return arrival + double(problem.emissions(row, position, tag)) + (last ? problem.end_score(tag) : 0);
}

PGN_HOST_DEVICE double log_likelihood_of(double gold, double log_partition) {
  return log_partition == kForbidden<double> ? log_partition : gold - log_partition;
}

// In the order of REDUCTIONS in pygraphnlp/reference/crf.py.
enum Reduction { kNone, kSum, kMean, kTokenMean };

PGN_HOST_DEVICE double divisor(int reduction, int64_t batch, int64_t steps) {
  return double(reduction == kMean ? batch : reduction == kTokenMean && steps > 0 ? steps : 1);
}

}  // namespace pgn::crf

// Viterbi and n-best decoding.
//
//     best[0][j] = start[j] + emissions[0][j]
//     best[t][j] = max over i of (best[t - 1][i] + transitions[i][j]) + emissions[t][j]
//
// The path is traced back from the largest best[last][j] + end[j]. crf/paths.h finds the next best from those scores.
#include "crf.cuh"
#include "crf/paths.h"

namespace pgn::crf {
namespace {

enum Vector { kCurrent, kPrevious, kEmissions, kVectors = kEmissions + kStaged };

// Each block has its own part of each array.
template <class T>
struct DecodeMemory {
  T *spill, *scores, *shifts;
  FoundPath* paths;
  Detour* detours;
  int64_t* heap;
};

// A block, as PathSearch's team.
template <class T, int Width>
struct Team {
  Block<T, Width, kVectors>& block;
  const Lattice<T, FloatTable<T>>& lattice;

  template <class Body>
  __device__ __forceinline__ void for_each(int64_t count, Body body) const {
    for (int64_t index = threadIdx.x; index < count; index += blockDim.x) body(index);
  }
  __device__ __forceinline__ void sync() const { __syncthreads(); }
  __device__ __forceinline__ bool leads() const { return threadIdx.x == 0; }

  // Writes the best tag at `step` on the way to `to`, and returns it.
  __device__ __forceinline__ int choose(int64_t* path, int64_t step, int to, T& best) const {
    T own = kForbidden<T>;
    int own_tag = 0;
    block.each_tag([&](int from) {
      if (const T score = lattice.through(step, from, to); score > own) own = score, own_tag = from;
    });
    best = block.max(own);
    const int tag = -block.max(own == best ? -own_tag : -lattice.problem.tags);
    if (leads()) path[lattice.positions[step]] = tag;
    return tag;
  }

  __device__ __forceinline__ void trace(int64_t* path, int64_t step) const {
    T best;
    for (int to = int(path[lattice.positions[step]]); step > 0; --step) to = choose(path, step - 1, to, best);
  }
};

// NaN or +inf. A score of -inf only forbids.
template <class T>
__device__ __forceinline__ bool is_invalid(T score) {
  return !(score < -kForbidden<T>);
}

template <class T, int Width>
__global__ void __launch_bounds__(kThreadLimit<Width>, 1)
    decode_kernel(DeviceProblem<T> problem, Steps steps, DecodeMemory<T> memory, int64_t n, int64_t* all_tags,
                  T* all_scores) {
  Block<T, Width, kVectors> block(problem.tags, memory.spill, kForbidden<T>);
  const Columns<T, Width> transitions(problem.transitions, problem.tags);
  T *const current = block.vector(kCurrent), *const previous = block.vector(kPrevious);
  const int64_t length = problem.length, own = blockIdx.x;
  bool bad_transitions = false, bad_ends = false;
  block.each_tag([&](int tag) {
    for (int from = 0; from < problem.tags; ++from) bad_transitions |= is_invalid(problem.transition(from, tag));
    bad_ends |= is_invalid(problem.start_score(tag)) || is_invalid(problem.end_score(tag));
  });

  for (int64_t row = blockIdx.x; row < problem.batch; row += gridDim.x) {
    const int64_t count = steps.counts[row];
    const Lattice<T, FloatTable<T>> lattice{problem,
                                            row,
                                            count,
                                            steps.positions + row * length,
                                            memory.scores + own * length * problem.tags,
                                            problem.tags,
                                            memory.shifts + own * length,
                                            problem.transitions,
                                            problem.tags,
                                            1};
    const Team<T, Width> team{block, lattice};
    int64_t* const tags = all_tags + row * n * length;
    T* const scores = all_scores + row * n;
    team.for_each(n * length, [&](int64_t index) { tags[index] = -1; });
    team.for_each(n, [&](int64_t rank) { scores[rank] = rank == 0 && count == 0 ? T(0) : T(kForbidden<T>); });
    if (count == 0) continue;

    bool bad = bad_ends || (bad_transitions && count > 1);
    double score = 0;
    for (int64_t step = 0; step < count; ++step) {
      const int slot = int(step) & (kStaged - 1);
      if (slot == 0) block.stage_emissions(kEmissions, problem.emissions, row, lattice.positions + step, count - step);
      T top = kForbidden<T>;
      block.each_tag([&](int tag) {
        const T emission = block.vector(kEmissions + slot)[tag];
        const T best = (step == 0 ? problem.start_score(tag) : transitions.max_plus(previous, tag)) + emission;
        lattice.scores[step * problem.tags + tag] = current[tag] = best;
        bad |= is_invalid(emission) || is_invalid(best);
        top = fmax(top, best);
      });
      top = block.max(top);
      const T shift = fabs(top) > largest_score(step) && top != kForbidden<T> ? top : 0;
      block.each_tag([&](int tag) { previous[tag] = current[tag] - shift; });
      if (team.leads()) lattice.shifts[step] = shift;
      score += shift;
      __syncthreads();
    }

    T best;
    team.choose(tags, count - 1, 0, best);
    score += best;
    if (__syncthreads_or(bad || is_invalid(score))) score = std::numeric_limits<double>::quiet_NaN();
    if (!(score > kForbidden<double>)) {
      team.for_each(n, [&](int64_t rank) { scores[rank] = T(score); });
      if (team.leads()) tags[lattice.positions[count - 1]] = -1;
      continue;
    }
    if (team.leads()) scores[0] = T(score);
    team.trace(tags, count - 1);
    if (n > 1)
      PathSearch<T, FloatTable<T>>{
          lattice, tags, scores, memory.paths + own * n, memory.detours + own * n * length, memory.heap + own * n}
          .run(team, n, score);
    __syncthreads();  // the next row overwrites the lattice
  }
}

template <class T, int Width>
void decode(const RowGrid<T, Width>& grid, const DeviceProblem<T>& problem, const Steps& steps, int64_t n,
            int64_t* tags, T* scores) {
  const int64_t positions = grid.blocks * problem.length, searched = n > 1 ? n : 0;
  const DecodeMemory<T> memory{grid.spill(kVectors),
                               workspace<T>(positions * problem.tags),
                               workspace<T>(positions),
                               workspace<FoundPath>(grid.blocks * searched),
                               workspace<Detour>(positions * searched),
                               workspace<int64_t>(grid.blocks * searched)};
  cuda::launch(decode_kernel<T, Width>, grid.blocks, grid.threads, 0, problem, steps, memory, n, tags, scores);
}

}  // namespace
}  // namespace pgn::crf

void pgn::cuda::crf_best_paths(PGN_CRF_INPUTS, bool validate, std::optional<int64_t> n, const Array& tags,
                               const Array& scores) {
  with_float_type(transitions, [&](auto zero) {
    using T = decltype(zero);
    const crf::DeviceProblem<T> problem(emissions, transitions, start, end, mask);
    const crf::Steps steps = crf::find_steps(problem, validate);
    if (!scores) return;
    crf::with_row_grid<T>(problem, [&](const auto& grid) {
      crf::decode(grid, problem, steps, n.value_or(1), tags.as<int64_t>(), scores.as<T>());
    });
  });
}

// The n best paths through a Viterbi lattice, for the CPU and CUDA kernels.
//
// Every path but the best leaves an earlier one by a detour: it shares that path's tags after some step, takes
// another tag at that step, and arrives there by the best route. So each costs one trace back, not another pass.
#pragma once

#include "crf/problem.h"

namespace pgn::crf {

// Once a step's best score is further than this from 0, it is taken out of all that step's scores, or rounding
// would grow with the length. Until then the sums are pytorch-crf's to the bit, and so are its near ties.
PGN_HOST_DEVICE float largest_score(int64_t step) { return step < 4096 ? 8192 : 64; }

// The best score of each step and tag in one row.
template <class T, class Emissions = Table<const T>>
struct Lattice {
  const Problem<T, Emissions>& problem;
  int64_t row, steps;
  const int64_t* positions;
  T* scores;  // [steps, stride]
  int64_t stride;
  T* shifts;  // [steps]: what comes off a step's scores before the next step uses them
  const T* transitions;
  int64_t from_stride, to_stride;

  // The score of reaching `to` at the next step, or the end, by way of `from` at this one.
  PGN_HOST_DEVICE T through(int64_t step, int from, int to) const {
    const T score = scores[step * stride + from] - shifts[step];
    if (step + 1 == steps) return score + problem.end_score(from);
    return score + transitions[from * from_stride + to * to_stride] + problem.emissions(row, positions[step + 1], to);
  }
};

struct Detour {
  double loss;
  int tag;  // -1 when there is none left
};

struct FoundPath {
  double score;
  int64_t parent;
  int64_t open_steps;   // its own detour's step: only the steps before it can start another
  int64_t best_detour;  // a step
};

// A `Team` is the threads that work on a row. It has `for_each(count, body)`, `sync()`, `leads()`, and
// `trace(path, step)`, which fills the steps before `step` with the best route to the tag there.
template <class T, class Emissions>
struct PathSearch {
  const Lattice<T, Emissions>& lattice;
  int64_t* tags;     // [n, length], all -1 but for the best path
  T* scores;         // [n], all -inf but for the best path
  FoundPath* paths;  // [n]
  Detour* detours;   // [n, steps]
  int64_t* heap;     // [n]: the paths that have a detour left, best detour first
  int64_t heap_size = 0;

  template <class Team>
  PGN_HOST_DEVICE void run(const Team& team, int64_t n, double best_score) {
    if (team.leads()) paths[0] = {best_score, 0, lattice.steps, 0};
    for (int64_t rank = 1; rank < n; ++rank) {
      team.sync();
      team.for_each(paths[rank - 1].open_steps, [&](int64_t step) {
        detour(rank - 1, step) = next_detour(rank - 1, step, int(tag(rank - 1, step)));
      });
      team.sync();
      if (team.leads()) branch(rank);
      team.sync();
      const int64_t parent = paths[rank].parent, step = paths[rank].open_steps;
      if (parent < 0) return;
      team.for_each(lattice.steps - step - 1,
                    [&](int64_t ahead) { tag(rank, step + 1 + ahead) = tag(parent, step + 1 + ahead); });
      team.trace(tags + rank * lattice.problem.length, step);
    }
  }

  PGN_HOST_DEVICE int64_t& tag(int64_t path, int64_t step) const {
    return tags[path * lattice.problem.length + lattice.positions[step]];
  }
  PGN_HOST_DEVICE Detour& detour(int64_t path, int64_t step) const { return detours[path * lattice.steps + step]; }

  // The tag that ranks next after `taken` at this step of the path.
  PGN_HOST_DEVICE Detour next_detour(int64_t path, int64_t step, int taken) const {
    const int to = step + 1 < lattice.steps ? int(tag(path, step + 1)) : 0;
    const T bound = lattice.through(step, taken, to);
    T best = kForbidden<T>;
    int best_tag = -1;
    for (int from = 0; from < lattice.problem.tags; ++from) {
      const T score = lattice.through(step, from, to);
      const bool better = (score > best) & ((score < bound) | ((score == bound) & (from > taken)));
      best = better ? score : best;
      best_tag = better ? from : best_tag;
    }
    return {double(lattice.through(step, int(tag(path, step)), to)) - best, best_tag};
  }

  // Equal scores rank by their tags, from the last step back.
  PGN_HOST_DEVICE bool precedes(int64_t a, int64_t a_step, int64_t b, int64_t b_step) const {
    const double a_score = paths[a].score - detour(a, a_step).loss, b_score = paths[b].score - detour(b, b_step).loss;
    if (a_score != b_score) return a_score > b_score;
    const int64_t later = a_step > b_step ? a_step : b_step;
    for (int64_t step = a == b ? later : lattice.steps - 1; step >= later; --step) {
      const int64_t a_tag = step == a_step ? detour(a, step).tag : tag(a, step);
      const int64_t b_tag = step == b_step ? detour(b, step).tag : tag(b, step);
      if (a_tag != b_tag) return a_tag < b_tag;
    }
    return false;
  }
  PGN_HOST_DEVICE bool precedes(int64_t a, int64_t b) const {
    return precedes(a, paths[a].best_detour, b, paths[b].best_detour);
  }

  PGN_HOST_DEVICE void offer(int64_t path) {
    int64_t best = -1;
    for (int64_t step = 0; step < paths[path].open_steps; ++step)
      if (detour(path, step).tag >= 0 && (best < 0 || precedes(path, step, path, best))) best = step;
    if (best < 0) return;
    paths[path].best_detour = best;
    int64_t slot = heap_size++;
    for (; slot > 0 && precedes(path, heap[(slot - 1) / 2]); slot = (slot - 1) / 2) heap[slot] = heap[(slot - 1) / 2];
    heap[slot] = path;
  }

  PGN_HOST_DEVICE int64_t take_best() {
    const int64_t best = heap[0], moved = heap[--heap_size];
    int64_t slot = 0;
    for (int64_t child; (child = 2 * slot + 1) < heap_size; slot = child) {
      child += child + 1 < heap_size && precedes(heap[child + 1], heap[child]);
      if (!precedes(heap[child], moved)) break;
      heap[slot] = heap[child];
    }
    heap[slot] = moved;
    return best;
  }

  // Starts path `rank` from the best detour of all.
  PGN_HOST_DEVICE void branch(int64_t rank) {
    offer(rank - 1);
    paths[rank] = {0, -1, 0, 0};
    if (heap_size == 0) return;
    const int64_t parent = take_best(), step = paths[parent].best_detour;
    const Detour taken = detour(parent, step);
    paths[rank] = {paths[parent].score - taken.loss, parent, step, 0};
    scores[rank] = T(paths[rank].score);
    tag(rank, step) = taken.tag;
    detour(parent, step) = next_detour(parent, step, taken.tag);
    offer(parent);
  }
};

}  // namespace pgn::crf

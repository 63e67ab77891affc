// A batch of sequences to tag, as the CPU and CUDA kernels both see it.
#pragma once

#include <limits>
#include <string>

#include "crf/crf.h"
#include "common/host_device.h"

namespace pgn::crf {

template <class T>
constexpr T kForbidden = -std::numeric_limits<T>::infinity();

// [B,T] or [B,T,K], with any strides but the last.
template <class T>
struct Table {
  T* data;
  int64_t row_stride, position_stride;

  explicit Table(const StridedArray& array)
      : data(array.as<std::remove_const_t<T>>()), row_stride(array.stride[0]), position_stride(array.stride[1]) {}

  PGN_HOST_DEVICE T& operator()(int64_t row, int64_t position, int tag = 0) const {
    return data[row * row_stride + position * position_stride + tag];
  }
};

// A row's real positions, in order, are its steps.
struct Labels {
  int64_t batch, length;
  int tags;
  Table<const uint8_t> mask;
  Table<const int64_t> gold;
  bool ignores;
  int64_t ignore_index;

  PGN_HOST_DEVICE bool is_on(int64_t row, int64_t position) const { return !mask.data || mask(row, position); }
  PGN_HOST_DEVICE bool is_real(int64_t row, int64_t position) const {
    return is_on(row, position) && !(ignores && gold(row, position) == ignore_index);
  }
  PGN_HOST_DEVICE bool is_tag(int64_t tag) const { return tag >= 0 && tag < tags; }
};

template <class T, class Emissions = Table<const T>>
struct Problem : Labels {
  Emissions emissions;
  const T *transitions, *start, *end;  // the last two may be null

  Problem(PGN_CRF_INPUTS, const StridedArray& gold = {}, std::optional<int64_t> ignored = {})
      : Labels{emissions.shape[0],         emissions.shape[1],  int(emissions.shape[2]), Table<const uint8_t>(mask),
               Table<const int64_t>(gold), ignored.has_value(), ignored.value_or(0)},
        emissions(emissions),
        transitions(transitions.as<T>()),
        start(start.as<T>()),
        end(end.as<T>()) {}

  Problem(PGN_CRF_INPUTS, const StridedArray& gold, std::optional<int64_t> ignored, bool batch_first)
      : Problem(batch_major(emissions, batch_first), transitions, start, end, batch_major(mask, batch_first),
                batch_major(gold, batch_first), ignored) {}

  PGN_HOST_DEVICE T transition(int from, int to) const { return transitions[int64_t(from) * tags + to]; }
  PGN_HOST_DEVICE T start_score(int tag) const { return start ? start[tag] : 0; }
  PGN_HOST_DEVICE T end_score(int tag) const { return end ? end[tag] : 0; }
};

// The first words are pytorch-crf's.
[[noreturn]] inline void reject_empty_row(int64_t row) {
  throw std::invalid_argument("mask of the first timestep must all be on, unless a later one is: sequence " +
                              std::to_string(row) + " has nothing on");
}

[[noreturn]] inline void reject_tag(int64_t row, int64_t position, int64_t tag, int tags) {
  throw std::invalid_argument("tags must be in [0, " + std::to_string(tags) + ") at real positions, got " +
                              std::to_string(tag) + " in sequence " + std::to_string(row) + " at position " +
                              std::to_string(position));
}

}  // namespace pgn::crf

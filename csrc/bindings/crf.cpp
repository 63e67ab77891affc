#include "crf/crf.h"

#include "bindings/core.h"
#include "common/parallel.h"

namespace pgn {
namespace {

// tags [B,T] as a list of lists, without the -1s.
py::list crf_tag_lists(const Array& tags) {
  const int64_t batch = tags.shape[0], length = tags.shape[1];
  py::list lists(batch);
  for (int64_t row = 0; row < batch; ++row) {
    const int64_t *begin = tags.as<int64_t>() + row * length, *end = begin + length;
    py::list list(std::count_if(begin, end, [](int64_t tag) { return tag >= 0; }));
    Py_ssize_t filled = 0;
    for (const int64_t* tag = begin; tag != end; ++tag)
      if (*tag >= 0) PyList_SET_ITEM(list.ptr(), filled++, py::int_(*tag).release().ptr());
    PyList_SET_ITEM(lists.ptr(), row, list.release().ptr());
  }
  return lists;
}

// `scores` plus `penalty`, in `sums`. With no penalty, `scores` itself.
Array penalised(Array scores, const Array& penalty, Buffer<float>& sums) {
  if (!penalty) return scores;
  const int64_t size = scores.shape[0] * (scores.rank == 2 ? scores.shape[1] : 1);
  require(scores && scores.dtype == DType::float32 && penalty.dtype == DType::float32 && scores.rank == penalty.rank &&
          std::equal(scores.shape, scores.shape + scores.rank, penalty.shape));
  sums = Buffer<float>(size);
  std::transform(scores.as<float>(), scores.as<float>() + size, penalty.as<float>(), sums.data(), std::plus{});
  scores.data = sums.data();
  return scores;
}

// Viterbi straight to lists. For one short sentence, making output tensors or adding a layer's penalties in torch
// would take longer than decoding. The tensors are on the CPU, and any other misfit raises.
py::list crf_decode(StridedArray emissions, Array transitions, Array start, Array end, StridedArray mask,
                    bool batch_first, const Array& transition_penalty, const Array& start_penalty,
                    const Array& end_penalty) {
  require(emissions.rank == 3 && (emissions.dtype == DType::float32 || emissions.dtype == DType::float64));
  for (const Array* scores : {&transitions, &start, &end}) require(*scores && scores->dtype == emissions.dtype);
  require(!mask.rank || (mask && mask.dtype <= DType::uint8));
  Buffer<float> sums[3];
  transitions = penalised(transitions, transition_penalty, sums[0]);
  start = penalised(start, start_penalty, sums[1]);
  end = penalised(end, end_penalty, sums[2]);
  emissions = batch_major(emissions, batch_first);
  mask = batch_major(mask, batch_first);
  const int64_t batch = emissions.shape[0], length = emissions.shape[1];
  const Buffer<int64_t> tags(batch * length);
  const Buffer<double> scores(batch);  // room for either type
  const Array paths{tags.data(), {batch, length}, 2, DType::int64};
  {
    const KernelScope scope;
    PGN_FOR_THIS_CPU(crf_best_paths)(emissions, transitions, start, end, mask, true, std::nullopt, paths,
                                     Array{scores.data(), {batch}, 1, emissions.dtype});
  }
  return crf_tag_lists(paths);
}

}  // namespace

void bind_crf(py::module_& module) {
  PGN_BIND_KERNEL(module, crf_best_paths);
  PGN_BIND_KERNEL(module, crf_forward);
  PGN_BIND_KERNEL(module, crf_backward);
  PGN_BIND_KERNEL(module, crf_posteriors);
  module.def("crf_decode", &crf_decode);
  module.def("crf_tag_lists", &crf_tag_lists);
}

}  // namespace pgn

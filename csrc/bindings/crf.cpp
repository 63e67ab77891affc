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

// Viterbi straight to lists. For one short sentence, making output tensors would take longer than decoding.
py::list crf_decode(StridedArray emissions, const Array& transitions, const Array& start, const Array& end,
                    StridedArray mask, bool batch_first) {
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

#include "crf.h"

#include "bindings/core.h"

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

}  // namespace

void bind_crf(py::module_& module) {
  PGN_BIND_KERNEL(module, crf_best_paths);
  PGN_BIND_KERNEL(module, crf_forward);
  PGN_BIND_KERNEL(module, crf_backward);
  PGN_BIND_KERNEL(module, crf_posteriors);
  module.def("crf_tag_lists", &crf_tag_lists);
}

}  // namespace pgn

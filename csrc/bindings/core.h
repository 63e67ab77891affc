// What each family's bindings use to put its CPU kernels into pygraphnlp._core.
#pragma once

#include "bindings/tensor.h"
#include "common/isa.h"

namespace pgn {

Isa chosen_isa();

// While it lives, the thread has torch's thread count as its budget and does not hold the GIL.
class KernelScope {
 public:
  KernelScope();

 private:
  std::optional<py::gil_scoped_release> release_;
};

#if defined(PGN_ONLY_ISA)
#define PGN_FOR_THIS_CPU(kernel) (&kernel<::pgn::Isa::PGN_ONLY_ISA>)
#elif defined(__x86_64__)
#define PGN_FOR_THIS_CPU(kernel)                                           \
  (::pgn::chosen_isa() == ::pgn::Isa::avx512 ? &kernel<::pgn::Isa::avx512> \
   : ::pgn::chosen_isa() == ::pgn::Isa::avx2 ? &kernel<::pgn::Isa::avx2>   \
                                             : &kernel<::pgn::Isa::baseline>)
#else
#define PGN_FOR_THIS_CPU(kernel) (&kernel<::pgn::Isa::baseline>)
#endif

#define PGN_BIND_KERNEL(module, kernel) \
  module.def(#kernel, PGN_FOR_THIS_CPU(kernel), pybind11::call_guard<::pgn::KernelScope>())

void bind_crf(py::module_& module);
void bind_graph(py::module_& module);
void bind_knn(py::module_& module);
void bind_rouge(py::module_& module);

}  // namespace pgn

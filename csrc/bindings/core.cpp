// The module pygraphnlp._core: its instruction set and its threads.
#include "bindings/core.h"

#include <pthread.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "common/parallel.h"

namespace pgn {
namespace {

Isa isa = Isa::baseline;
PyObject* torch_thread_count = nullptr;
bool has_openmp = false;
// A forked child inherits OpenMP's bookkeeping but not its threads, and would wait for them for ever.
bool forked = false;

// In Isa's order.
std::vector<std::string> supported_isas() {
  std::vector<std::string> names{"baseline"};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2"))
    return names;
  names.push_back("avx2");
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl"))
    names.push_back("avx512");
#endif
  return names;
}

Isa choose_isa(const std::vector<std::string>& supported) {
  const char* wanted = std::getenv("PYGRAPHNLP_CPU");
  if (!wanted || !*wanted) return Isa(supported.size() - 1);
  std::string choices;
  for (size_t index = 0; index < supported.size(); ++index) {
    if (supported[index] == wanted) return Isa(index);
    choices += (index ? ", " : "") + supported[index];
  }
  throw std::invalid_argument("PYGRAPHNLP_CPU is '" + std::string(wanted) + "', but this processor runs: " + choices);
}

int usable_threads() { return has_openmp && !forked ? py::handle(torch_thread_count)().cast<int>() : 1; }

}  // namespace

Isa chosen_isa() { return isa; }

KernelScope::KernelScope() {
  thread_budget() = usable_threads();
  release_.emplace();
}

}  // namespace pgn

PYBIND11_MODULE(_core, module) {
  using namespace pgn;
  TensorReader::get();
  torch_thread_count = py::object(py::module_::import("torch").attr("get_num_threads")).release().ptr();
  has_openmp = find_openmp();
  pthread_atfork(nullptr, nullptr, [] { forked = true; });

  const auto supported = supported_isas();
  isa = choose_isa(supported);
  module.attr("supported_isas") = supported;
  module.attr("isa") = supported[size_t(isa)];
  module.def("threads", &usable_threads, "How many threads a kernel may use: torch's count, or 1 without OpenMP.");
  module.def("forked", [] { return forked; }, "Whether this process is a forked child, where kernels use one thread.");

  bind_crf(module);
  bind_graph(module);
  bind_knn(module);
  bind_rouge(module);
}

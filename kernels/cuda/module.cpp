// The module pygraphnlp._cuda. Importing it makes no CUDA call, so it loads without a driver.
#include <map>
#include <optional>
#include <vector>

#include "bindings/tensor.h"
#include "launchers.h"
#include "runtime.h"

namespace pgn::cuda {
namespace {

#ifdef PGN_EMULATED
constexpr bool kEmulated = true;
#else
constexpr bool kEmulated = false;
#endif

struct Torch {
  py::object module = py::module_::import("torch");
  py::object empty = module.attr("empty"), uint8 = module.attr("uint8");
  py::object device, stream;  // from `connect`
};
Torch* torch = nullptr;  // never freed: it must outlast the interpreter

// Needs the GIL, which guards the table.
const Device& describe(int index) {
  static std::map<int, Device> devices;
  Device& device = devices[index];
  if (!device.shared_bytes) {
    check(cudaDeviceGetAttribute(&device.multiprocessors, cudaDevAttrMultiProcessorCount, index));
    check(cudaDeviceGetAttribute(&device.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, index));
  }
  return device;
}

// Lives for one call of a launcher, which runs without the GIL. The caller has made the tensors' device torch's
// current one.
struct LaunchScope {
  static inline thread_local LaunchScope* active = nullptr;

  LaunchScope() {
    if (!kEmulated) {
      if (!torch->device) throw std::logic_error("connect must be called before any launcher");
      index = torch->device().cast<int>();
      stream = static_cast<cudaStream_t>(PyLong_AsVoidPtr(torch->stream(index).ptr()));
    }
    check(cudaSetDevice(index));  // torch puts this off until it next needs the device
    device = &describe(index);
    active = this;
    release.emplace();
  }

  int index = 0;
  cudaStream_t stream = nullptr;
  const Device* device = nullptr;
  // Torch hands freed memory only to later work on the same stream, so these need not outlive the kernels.
  std::vector<py::object> workspaces;
  char* spare = nullptr;
  int64_t spare_bytes = 0;
  std::optional<py::gil_scoped_release> release;
};

void* allocate_from_torch(LaunchScope& scope, int64_t bytes) {
  const py::gil_scoped_acquire acquire;
  const std::string device = kEmulated ? "cpu" : "cuda:" + std::to_string(scope.index);
  const py::object tensor = torch->empty(bytes, py::arg("dtype") = torch->uint8, py::arg("device") = device);
  if (kEmulated) tensor.attr("fill_")(0xff);  // NaN or -1, so that a read before any write shows
  scope.workspaces.push_back(tensor);
  return PyLong_AsVoidPtr(tensor.attr("data_ptr")().ptr());
}

// Returns CUDA's reason if the GPU cannot run these kernels.
std::optional<std::string> connect_to_gpu(int index, py::object current_device, py::object current_stream) {
  torch->device = std::move(current_device);
  torch->stream = std::move(current_stream);
  try {
    check(cudaSetDevice(index));
    load_kernels();
  } catch (const Error& error) {
    return cudaGetErrorString(error.status);
  }
  return std::nullopt;
}

}  // namespace

const Device& current_device() { return *LaunchScope::active->device; }

cudaStream_t current_stream() { return LaunchScope::active->stream; }

// A call to torch costs more than a launch, so small arrays share one. On the host each has its own, which lets
// AddressSanitizer see its ends.
void* allocate_workspace(int64_t bytes) {
  constexpr int64_t kSharedBytes = 1 << 20, kAlignment = 256;
  LaunchScope& scope = *LaunchScope::active;
  if (kEmulated || bytes > kSharedBytes / 2) return allocate_from_torch(scope, bytes);
  const int64_t taken = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  if (taken > scope.spare_bytes) {
    scope.spare = static_cast<char*>(allocate_from_torch(scope, kSharedBytes));
    scope.spare_bytes = kSharedBytes;
  }
  return scope.spare + (scope.spare_bytes -= taken);
}

}  // namespace pgn::cuda

#define PGN_BIND_LAUNCHER(name) module.def(#name, &name, pybind11::call_guard<LaunchScope>())

PYBIND11_MODULE(_cuda, module) {
  using namespace pgn::cuda;
  pgn::TensorReader::get();
  torch = new Torch;

  module.def("connect", &connect_to_gpu);
  module.attr("toolkit") = pybind11::make_tuple(CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);

  // CRF
  PGN_BIND_LAUNCHER(crf_best_paths);
  PGN_BIND_LAUNCHER(crf_forward);
  PGN_BIND_LAUNCHER(crf_backward);
  PGN_BIND_LAUNCHER(crf_posteriors);

  // ROUGE
  PGN_BIND_LAUNCHER(rouge_ngrams);
  PGN_BIND_LAUNCHER(rouge_lcs);
  PGN_BIND_LAUNCHER(rouge_shared);
}

// Nothing here links an OpenMP runtime. A second one beside torch's, which is what clang or a repaired wheel would
// bring, spins on the cores that the first is using. So loops enter torch's own through GOMP_parallel, the call that
// GCC makes for `#pragma omp parallel`, which GNU's, LLVM's and Intel's runtimes all export.
#include "common/parallel.h"

#include <dlfcn.h>

#include <atomic>
#include <exception>

namespace pgn {
namespace {

void (*omp_parallel)(void (*each_thread)(void*), void* context, unsigned threads, unsigned flags) = nullptr;

struct Loop {
  void (*body)(void*, int64_t, int64_t);
  void* context;
  int64_t count, step;
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error = nullptr;

  void take_ranges() {
    thread_budget() = 1;
    try {
      for (int64_t begin; (begin = next.fetch_add(step)) < count;) body(context, begin, std::min(count, begin + step));
    } catch (...) {  // it cannot cross the runtime, so the calling thread throws it again
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

}  // namespace

int& thread_budget() {
  thread_local int budget = 1;
  return budget;
}

bool find_openmp() {
#ifdef __APPLE__
  constexpr const char* kTorch = "@rpath/libtorch_cpu.dylib";
#else
  constexpr const char* kTorch = "libtorch_cpu.so";
#endif
  // In the order in which the loader binds torch's own calls: a preloaded runtime comes first.
  void* entry = dlsym(RTLD_DEFAULT, "GOMP_parallel");
  if (void* torch = entry ? nullptr : dlopen(kTorch, RTLD_LAZY | RTLD_NOLOAD)) entry = dlsym(torch, "GOMP_parallel");
  omp_parallel = reinterpret_cast<decltype(omp_parallel)>(entry);
  return entry != nullptr;
}

void run_on_threads(int64_t count, int threads, void (*body)(void*, int64_t, int64_t), void* context) {
  constexpr int64_t kRangesPerThread = 4;  // evens out ragged batches
  const int budget = thread_budget();
  Loop loop{body, context, count, ceil_div(count, threads * kRangesPerThread)};
  // Always the whole team: libgomp ends and restarts threads whenever the team's size changes.
  omp_parallel([](void* shared) { static_cast<Loop*>(shared)->take_ranges(); }, &loop, budget, 0);
  thread_budget() = budget;
  if (loop.error) std::rethrow_exception(loop.error);
}

}  // namespace pgn

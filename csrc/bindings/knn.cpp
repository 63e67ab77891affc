#include "graph/knn.h"

#include <atomic>

#include "bindings/core.h"

#if defined(__x86_64__) && defined(__linux__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace pgn {
namespace {

std::atomic<DotProducts> limit{DotProducts::amx};

DotProducts find_dot_products() {
#if defined(__x86_64__) && defined(__linux__)
  constexpr unsigned kAvx512Vnni = 1 << 11, kAvxVnni = 1 << 4, kAmxBfloat16 = 1 << 22 | 1 << 24;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;  // Linux hands out the tile registers on request
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (chosen_isa() == Isa::avx512 && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && ecx & kAvx512Vnni) {
    const bool has_amx = (edx & kAmxBfloat16) == kAmxBfloat16;
    return has_amx && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0 ? DotProducts::amx
                                                                                  : DotProducts::vnni;
  }
  if (chosen_isa() == Isa::avx2 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax & kAvxVnni)
    return DotProducts::vnni;
#endif
  return DotProducts::plain;
}

}  // namespace

DotProducts usable_dot_products() {
  static const DotProducts found = find_dot_products();
  return std::min(found, limit.load());
}

void bind_knn(py::module_& module) {
  PGN_BIND_KERNEL(module, nearest);
  PGN_BIND_KERNEL(module, minmax_nearest);
  PGN_BIND_KERNEL(module, minmax_nearest_backward);
  // For tests and benchmarks, which run what an older processor would. Both speak of DotProducts by number.
  module.def("dot_products", [] { return int(usable_dot_products()); });
  module.def("limit_dot_products", [](int fastest) { limit = DotProducts(fastest); });
}

}  // namespace pgn

// Large results that are about to be written for the first time.
#pragma once

#include <cstdint>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace pgn {

// Faulting in 4 KiB pages costs more than a sparse graph's sums do, and gathers from them miss the TLB. NumPy gives
// the same advice from the same size on.
inline void prefer_huge_pages([[maybe_unused]] const void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  if (bytes < int64_t{2 * kHugePage}) return;
  const uintptr_t begin = reinterpret_cast<uintptr_t>(data), first = (begin + kHugePage - 1) & ~(kHugePage - 1);
  madvise(reinterpret_cast<void*>(first), (begin + bytes - first) & ~(kHugePage - 1), MADV_HUGEPAGE);
#endif
}

}  // namespace pgn

// A family's header declares `template <Isa> void kernel(...)`. Its source file, compiled once per instruction
// set, defines `kernel<kIsa>` and keeps everything else in an unnamed namespace.
#pragma once

namespace pgn {

enum class Isa { baseline, avx2, avx512 };

#ifdef PGN_ISA
constexpr Isa kIsa = Isa::PGN_ISA;
#endif

}  // namespace pgn

// The host functions that launch the CUDA kernels. A .cu file defines each, and module.cpp binds it.
#pragma once

#include "array.h"

namespace pgn::cuda {

// CRF

// ROUGE

}  // namespace pgn::cuda

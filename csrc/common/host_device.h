// Marks scalar logic that the CPU and CUDA kernels share.
#pragma once

#ifdef __CUDACC__
#define PGN_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define PGN_HOST_DEVICE inline __attribute__((always_inline))
#endif

// An exact table of n-grams. Threads race to fill it, which decides where keys lie but changes no count.
#pragma once

#include "rouge_rows.cuh"

namespace pgn::cuda {
namespace {

// Calls body(i) for i in [0, n), with no loop for the usual n of 1 or 2.
template <class Body>
__device__ void repeat(int n, Body body) {
  body(0);
  if (n > 1) body(1);
#pragma unroll 1
  for (int i = 2; i < n; ++i) body(i);
}

// The high bits are the good ones.
__device__ unsigned hash_gram(const int64_t* gram, int n) {
  unsigned hash = 0;
  repeat(n, [&](int i) {
    hash = (hash ^ unsigned(gram[i])) * 0x9e3779b9;
    hash = (hash ^ hash >> 15 ^ unsigned(gram[i] >> 32)) * 0x85ebca6b;
  });
  return hash;
}

__device__ bool equal_grams(const int64_t* one, const int64_t* other, int n) {
  bool equal = true;
  repeat(n, [&](int i) { equal &= one[i] == other[i]; });
  return equal;
}

using Slot = unsigned long long;  // a tag, then a position plus one
constexpr int kSlotsPerToken = 2;

// Holds n-grams of `tokens`. Keys are equal if their tags and their tokens are.
struct GramTable {
  Slot* slots;
  unsigned capacity;
  const int64_t* tokens;
  int n;

  // Both give the position that stands for all equal keys.
  __device__ int add(int position, unsigned tag) const { return search<true>(tokens + position, tag, position); }
  __device__ int find(const int64_t* gram, unsigned tag) const { return search<false>(gram, tag, -1); }

 private:
  template <bool Add>
  __device__ int search(const int64_t* gram, unsigned tag, int if_absent) const {
    const auto home = unsigned(uint64_t(tag * 0x9e3779b9) * capacity >> 32);
    for (unsigned index = home;; index = index + 1 < capacity ? index + 1 : 0) {
      const Slot slot = Add ? atomicCAS(slots + index, Slot{0}, Slot{tag} << 32 | (if_absent + 1)) : slots[index];
      if (!slot) return if_absent;
      const int position = int(unsigned(slot)) - 1;
      if (slot >> 32 == tag && equal_grams(tokens + position, gram, n)) return position;
    }
  }
};

}  // namespace
}  // namespace pgn::cuda

// Loops on the OpenMP threads that torch already owns, and their scratch memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>
#include <type_traits>

namespace pgn {

// The threads that this thread's kernel may use. The bindings set it on every call.
int& thread_budget();

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// Looks for the OpenMP runtime that torch has loaded. Until it is found, the budget must stay at 1.
bool find_openmp();

// parallel_for's threaded case: calls body(context, begin, end) on several ranges for each of `threads`.
void run_on_threads(int64_t count, int threads, void (*body)(void*, int64_t, int64_t), void* context);

// Calls body(begin, end) on ranges that cover [0, count). `item_cost` is roughly in CPU cycles. Which thread gets
// which range varies, so results must not depend on the split. A loop inside another runs serially.
template <class Body>
void parallel_for(int64_t count, int64_t item_cost, Body&& body) {
  constexpr double kCyclesWorthAThread = 12000;
  if (count <= 0) return;
  const double worth = double(count) * double(item_cost) / kCyclesWorthAThread;
  const int threads = int(std::min({double(thread_budget()), double(count), worth}));
  // One copy of the body serves both cases, which spares the compiler a second.
  const auto call = [](void* context, int64_t begin, int64_t end) __attribute__((noinline)) {
    (*static_cast<std::remove_reference_t<Body>*>(context))(begin, end);
  };
  void* const context = const_cast<void*>(static_cast<const void*>(&body));
  if (threads <= 1) call(context, 0, count);
  else run_on_threads(count, threads, call, context);
}

// Uninitialised memory on a cache-line boundary.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t count) : bytes_(new char[size_t(count) * sizeof(T) + kLine]) {
    data_ = reinterpret_cast<T*>((reinterpret_cast<uintptr_t>(bytes_.get()) + kLine) & ~(kLine - 1));
  }
  Buffer(int64_t count, T value) : Buffer(count) { std::fill_n(data_, count, value); }
  T* data() const { return data_; }
  T& operator[](int64_t index) const { return data_[index]; }

 private:
  static constexpr uintptr_t kLine = 64;
  std::unique_ptr<char[]> bytes_;
  T* data_ = nullptr;
};

}  // namespace pgn

// Loops on the OpenMP threads that torch already owns, and their scratch memory.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <new>

namespace pgn {

// The threads that this thread's kernel may use. The bindings set it on every call.
int& thread_budget();

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// Calls body(begin, end) on ranges that cover [0, count). `item_cost` is roughly in CPU cycles. Which thread gets
// which range varies, so results must not depend on the split. A loop inside another runs serially.
template <class Body>
void parallel_for(int64_t count, int64_t item_cost, Body&& body) {
  constexpr double kCyclesWorthAThread = 12000;
  constexpr int64_t kRangesPerThread = 4;  // evens out ragged batches
  if (count <= 0) return;
  const int budget = thread_budget();
  const double worth = double(count) * double(item_cost) / kCyclesWorthAThread;
  const int threads = int(std::min({double(budget), double(count), worth}));
  if (threads <= 1) return body(int64_t{0}, count);

  const int64_t step = ceil_div(count, threads * kRangesPerThread);
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error;
  // Always the whole team: libgomp ends and restarts threads whenever the team's size changes.
#pragma omp parallel num_threads(budget)
  {
    thread_budget() = 1;
    try {
      for (int64_t begin; (begin = next.fetch_add(step)) < count;) body(begin, std::min(count, begin + step));
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
  thread_budget() = budget;
  if (error) std::rethrow_exception(error);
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

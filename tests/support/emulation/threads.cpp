// Runs a block's threads as fibers. Each runs alone until it must wait, and a warp runs as far as it can before the
// next one starts, in an order that flips from block to block. So a missing barrier gives a wrong answer every time.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_UNPOISON_MEMORY_REGION(...)
#define __sanitizer_start_switch_fiber(...)
#define __sanitizer_finish_switch_fiber(...)
#endif

namespace emulation {
namespace {

constexpr int kWarp = 32, kMaxThreads = 1024;
constexpr size_t kStackBytes = 128 * 1024;
constexpr uint64_t kJunk = ~uint64_t{0};

struct Context {
  void* registers[5];
  const void* stack = nullptr;
  size_t stack_bytes = 0;
};

enum class State { ready, in_warp_meeting, in_block_meeting, done };

struct Thread : Context {
  std::unique_ptr<char[]> memory;
  bool started = false;  // once it has, it serves block after block
  State state = State::done;
  dim3 index;
  unsigned mask = 0;
  uint64_t value = 0;
  Lanes received;
};

Thread threads[kMaxThreads];
Thread* current;
Context scheduler;
const std::function<void()>* kernel_body;
int thread_count, votes, votes_counted;
const char* failure;
int launch_count;

// swapcontext makes a system call, which would be most of a test's time. These builtins only move registers.
[[gnu::noinline, gnu::no_sanitize_address]] void jump(Context& to, ucontext_t* first_entry) {
  if (first_entry) setcontext(first_entry);
  __builtin_longjmp(to.registers, 1);
}

[[gnu::noinline, gnu::no_sanitize_address]] void transfer(Context& from, Context& to, ucontext_t* first_entry) {
  [[maybe_unused]] void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
  if (!__builtin_setjmp(from.registers)) jump(to, first_entry);
  __sanitizer_finish_switch_fiber(fake_stack, &to.stack, &to.stack_bytes);
}

void wait_as(State state) {
  current->state = state;
  transfer(*current, scheduler, nullptr);
}

void serve_blocks() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_bytes);
  while (true) {
    (*kernel_body)();
    wait_as(State::done);
  }
}

[[noreturn]] void abandon(const std::string& message) {
  for (Thread& thread : threads) thread.started = false;
  throw std::runtime_error(message);
}

void resume(Thread& thread) {
  static ucontext_t entry;
  const bool started = std::exchange(thread.started, true);
  if (!started) {
    if (!thread.memory) thread.memory.reset(new char[kStackBytes]);
    ASAN_UNPOISON_MEMORY_REGION(thread.memory.get(), kStackBytes);
    getcontext(&entry);
    thread.stack = entry.uc_stack.ss_sp = thread.memory.get();
    thread.stack_bytes = entry.uc_stack.ss_size = kStackBytes;
    makecontext(&entry, serve_blocks, 0);
  }
  current = &thread;
  threadIdx = thread.index;
  transfer(scheduler, thread, started ? nullptr : &entry);
  if (failure) abandon(std::string("device-side assert: ") + std::exchange(failure, nullptr));
}

// Lets go of the lanes in `mask`, if all that still run are waiting for each other.
bool end_warp_meeting(Thread* warp, int lanes, unsigned mask) {
  Lanes values;
  std::fill_n(values, kWarp, kJunk);
  for (int lane = 0; lane < lanes; ++lane) {
    if (!(mask >> lane & 1) || warp[lane].state == State::done) continue;
    if (warp[lane].state != State::in_warp_meeting || warp[lane].mask != mask) return false;
    values[lane] = warp[lane].value;
  }
  for (int lane = 0; lane < lanes; ++lane) {
    if (!(mask >> lane & 1) || warp[lane].state == State::done) continue;
    std::memcpy(warp[lane].received, values, sizeof values);
    warp[lane].state = State::ready;
  }
  return true;
}

void run_warp(Thread* warp, int lanes, bool backwards) {
  for (bool moved = true; moved;) {
    for (int step = 0; step < lanes; ++step) {
      Thread& thread = warp[backwards ? lanes - 1 - step : step];
      if (thread.state == State::ready) resume(thread);
    }
    bool waiting = moved = false;
    for (int lane = 0; lane < lanes; ++lane) {
      if (warp[lane].state != State::in_warp_meeting) continue;
      waiting = true;
      moved |= end_warp_meeting(warp, lanes, warp[lane].mask);
    }
    if (waiting && !moved) abandon("deadlock: some lanes of a mask never reach its shuffle or vote");
  }
}

void run_block(bool backwards) {
  const int warps = (thread_count + kWarp - 1) / kWarp;
  for (int id = 0; id < thread_count; ++id) threads[id].state = State::ready;
  votes = 0;
  for (bool waiting = true; waiting;) {
    for (int step = 0; step < warps; ++step) {
      const int first = (backwards ? warps - 1 - step : step) * kWarp;
      run_warp(threads + first, std::min(kWarp, thread_count - first), backwards);
    }
    votes_counted = std::exchange(votes, 0);
    waiting = false;
    for (int id = 0; id < thread_count; ++id) {
      if (threads[id].state == State::done) continue;
      threads[id].state = State::ready;
      waiting = true;
    }
  }
}

}  // namespace

int lane() { return int(current - threads) % kWarp; }

int meet_block(bool vote) {
  votes += vote;
  wait_as(State::in_block_meeting);
  return votes_counted;
}

const Lanes& meet_warp(unsigned mask, uint64_t value) {
  if (!(mask >> lane() & 1)) fail("a lane is missing from the mask of its own shuffle or vote");
  current->mask = mask;
  current->value = value;
  wait_as(State::in_warp_meeting);
  return current->received;
}

void fail(const char* message) {
  failure = message;
  while (true) wait_as(State::done);
}

int& shared_limit(void* kernel) {
  thread_local std::map<void*, int> limits;
  return limits.try_emplace(kernel, 48 * 1024).first->second;
}

cudaError_t run(void* kernel, dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& body) {
  static std::mutex one_launch_at_a_time;
  static bool backwards = false;
  const std::lock_guard lock(one_launch_at_a_time);
  thread_count = int(block.x * block.y * block.z);
  if (thread_count < 1 || thread_count > kMaxThreads || shared_bytes > size_t(shared_limit(kernel)))
    return cudaErrorInvalidConfiguration;

  for (int id = 0; id < thread_count; ++id)
    threads[id].index = {id % block.x, id / block.x % block.y, id / block.x / block.y};
  std::vector<unsigned char> shared(shared_bytes);
  dynamic_shared_memory = shared.data();
  kernel_body = &body;
  ++launch_count;
  blockDim = block;
  gridDim = grid;
  for (unsigned index = 0; index < grid.x; ++index) {
    blockIdx = {index, 0, 0};
    std::fill(shared.begin(), shared.end(), 0xff);
    run_block(backwards = !backwards);
  }
  return cudaSuccess;
}

extern "C" [[gnu::visibility("default")]] void describe_launches(int* count, int* last_block_width) {
  *count = std::exchange(launch_count, 0);
  *last_block_width = int(blockDim.x);
}

}  // namespace emulation

// The scheduler. Each warp runs as far as it can before the next starts, which is the schedule
// least kind to a missing barrier. Two variables of the environment steer it:
//
//   SHIM_REVERSE            if set, blocks, warps and lanes go last to first
//   SHIM_DROP=PATH:LINE     the barrier there does nothing, as if it had been deleted
#include "fibres.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

// Null unless the program is linked with the sanitizer.
extern "C" {
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fibre, unsigned flags);
[[gnu::weak]] void __tsan_acquire(void* address);
[[gnu::weak]] void __tsan_release(void* address);
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* address, size_t size);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* address, size_t size);
}

uint3 threadIdx, blockIdx, blockDim;

namespace trt_pipeline {
uint4 block_memory[2 * shim::kMaxSharedBytes / sizeof(uint4)];
}

namespace shim {
namespace {

constexpr size_t kStackBytes = 256 * 1024;
constexpr unsigned kTsanNoSync = 1;

// Consecutive rounds alternate between two sets of state, as one thread may be a round ahead.
struct Meeting {
  unsigned arrived, round;
  Site site;
  char clocks[2];
};

struct Warp {
  Meeting meeting;
  Slot slots[2][kLanes];
};

struct Fibre {
  void* registers[5];
  void* tsan;
  bool started, done;
  const Meeting* waits_at;
  unsigned waits_in_round;
};

Fibre scheduler, fibres[kMaxThreads];
Warp warps[kMaxThreads / kLanes];
Meeting whole_block;
char block_start, block_end;
void (*kernel_body)(void*);
void* kernel_closure;
const bool reversed = std::getenv("SHIM_REVERSE");
const char* const dropped = std::getenv("SHIM_DROP");

void acquire(void* clock) {
  if (__tsan_acquire) __tsan_acquire(clock);
}

void release(void* clock) {
  if (__tsan_release) __tsan_release(clock);
}

unsigned in_order(unsigned i, unsigned count) { return reversed ? count - 1 - i : i; }

void fibre_main();

[[gnu::noinline]] void enter(Fibre& fibre) {
  if (__tsan_switch_to_fiber) {
    if (!fibre.tsan) fibre.tsan = __tsan_create_fiber(0);
    __tsan_switch_to_fiber(fibre.tsan, kTsanNoSync);
  }
  if (fibre.started) __builtin_longjmp(fibre.registers, 1);
  fibre.started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp =
      mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, fibre_main, 0);
  setcontext(&context);
}

// swapcontext would make a system call each time, and the sanitizers intercept libc's longjmp.
[[gnu::noinline]] void hand_over(Fibre& from, Fibre& to) {
  if (__builtin_setjmp(from.registers) == 0) enter(to);
}

void fibre_main() {
  Fibre& self = fibres[threadIdx.x];
  for (;;) {
    acquire(&block_start);
    kernel_body(kernel_closure);
    release(&block_end);
    self.done = true;
    hand_over(self, scheduler);
  }
}

void meet(Meeting& meeting, unsigned expected, Site site, bool orders_memory) {
  if (meeting.arrived == 0) meeting.site = site;
  if (meeting.site.line != site.line) fail(site, "threads that must meet are at different lines");
  const unsigned round = meeting.round;
  if (orders_memory) release(&meeting.clocks[round % 2]);
  if (++meeting.arrived == expected) {
    meeting.arrived = 0;
    ++meeting.round;
  }
  Fibre& self = fibres[threadIdx.x];
  self.waits_at = &meeting;
  self.waits_in_round = round;
  hand_over(self, scheduler);
  self.waits_at = nullptr;
  if (orders_memory) acquire(&meeting.clocks[round % 2]);
}

bool is_dropped(Site site) {
  if (!dropped) return false;
  const char* colon = std::strrchr(dropped, ':');
  return site.line == std::atoi(colon + 1) && !std::strncmp(site.file, dropped, colon - dropped);
}

// Gives each lane that can move one turn.
bool step_warp(unsigned warp) {
  bool moved = false;
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    threadIdx.x = warp * kLanes + in_order(lane, kLanes);
    Fibre& fibre = fibres[threadIdx.x];
    if (fibre.done || (fibre.waits_at && fibre.waits_at->round == fibre.waits_in_round)) continue;
    hand_over(scheduler, fibre);
    moved = true;
  }
  return moved;
}

void run_block(size_t shared_bytes) {
  const unsigned warp_count = blockDim.x / kLanes;
  std::memset(shared_base(), 0xff, shared_bytes);  // NaN, as a float or as a half.
  for (unsigned thread = 0; thread < blockDim.x; ++thread) fibres[thread].done = false;
  release(&block_start);
  for (bool moved = true; moved;) {
    moved = false;
    for (unsigned warp = 0; warp < warp_count; ++warp) {
      while (step_warp(in_order(warp, warp_count))) moved = true;
    }
  }
  for (unsigned thread = 0; thread < blockDim.x; ++thread) {
    if (!fibres[thread].done) fail(fibres[thread].waits_at->site, "some threads never arrive");
  }
  acquire(&block_end);
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, void (*body)(void*),
              void* closure) {
  scheduler.started = true;
  if (__tsan_get_current_fiber) scheduler.tsan = __tsan_get_current_fiber();
  if (__asan_poison_memory_region) {
    __asan_poison_memory_region(shared_base(), sizeof trt_pipeline::block_memory);
    __asan_unpoison_memory_region(shared_base(), shared_bytes);
  }
  kernel_body = body;
  kernel_closure = closure;
  blockDim = {threads, 1, 1};
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = in_order(block, blocks);
    run_block(shared_bytes);
  }
}

void sync_block(Site site) {
  if (!is_dropped(site)) meet(whole_block, blockDim.x, site, true);
}

void sync_warp(Site site) {
  if (!is_dropped(site)) meet(warps[threadIdx.x / kLanes].meeting, kLanes, site, true);
}

const Slot* exchange(Site site, const Slot& mine) {
  Warp& warp = warps[threadIdx.x / kLanes];
  Slot* slots = warp.slots[warp.meeting.round % 2];
  slots[threadIdx.x % kLanes] = mine;
  meet(warp.meeting, kLanes, site, false);
  return slots;
}

unsigned char* shared_base() {
  return reinterpret_cast<unsigned char*>(trt_pipeline::block_memory);
}

void fail(Site site, const char* problem) {
  std::fprintf(stderr, "shim: %s:%d: %s\n", site.file, site.line, problem);
  std::_Exit(70);
}

}  // namespace shim

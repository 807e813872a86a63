// CUDA's execution model on one CPU thread: a fibre for each CUDA thread, a block at a time.
//
// fibres.cpp and ptx.cpp are compiled without sanitizers, so their own state orders nothing. To
// ThreadSanitizer, only __syncthreads, __syncwarp and the edges of a block order memory.
#pragma once

#include <vector_types.h>

#include <cstddef>
#include <cstdint>

extern uint3 threadIdx, blockIdx, blockDim;

namespace shim {

constexpr int kLanes = 32;
constexpr int kMaxThreads = 1024;
constexpr size_t kMaxSharedBytes = 64 * 1024;  // The least of any supported GPU, SM 75's.

// Where a call stands in the source. Threads that meet must all come from the same place.
struct Site {
  const char* file;
  int line;

  static Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

// What one lane shows the rest of its warp.
struct Slot {
  uint32_t words[8];
};

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, void (*body)(void*),
              void* closure);

void sync_block(Site site);
void sync_warp(Site site);

// Waits for the whole warp and returns every lane's slot, valid until the next exchange.
const Slot* exchange(Site site, const Slot& mine);

unsigned char* shared_base();

[[noreturn]] void fail(Site site, const char* problem);

}  // namespace shim

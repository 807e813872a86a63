// Candidates as 64-bit keys, and how one block puts the best of them in order.
#pragma once

#include "common/device.cuh"

namespace trt_pipeline::nms {

constexpr int kThreads = 512;

// The score, above the complement of the index (anchor * classes + class). A larger key is a
// better candidate, and no two are equal: their order does not depend on who found them first.
using Key = unsigned long long;
constexpr Key kNoKey = 0;

__device__ inline Key make_key(float score, int index) {
  const uint32_t bits = __float_as_uint(score == 0 ? 0.0f : score);  // -0 ties with +0.
  const uint32_t ascending = bits >> 31 ? ~bits : bits | 0x80000000u;
  return Key{ascending} << 32 | ~static_cast<uint32_t>(index);
}

__device__ inline int index_of(Key key) { return ~static_cast<uint32_t>(key); }

__device__ inline float score_of(Key key) {
  const uint32_t ascending = key >> 32;
  return __uint_as_float(ascending >> 31 ? ascending & 0x7fffffffu : ~ascending);
}

constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;
static_assert(kDigits <= kThreads, "each digit needs a thread");

struct Selection {
  int histogram[kDigits];
  int digit;   // In which the cut falls.
  int wanted;  // Of the keys with that digit.
  bool exact;  // Whether that is all of them.
  int taken;
};

// A bound that exactly `wanted` of the keys reach, found a digit at a time from the top.
__device__ inline Key find_cut(const Key* keys, int count, int wanted, Selection& shared) {
  const int thread = threadIdx.x;
  Key cut = 0;
  for (int shift = 64 - kDigitBits; shift >= 0; shift -= kDigitBits) {
    if (thread < kDigits) shared.histogram[thread] = 0;
    __syncthreads();
    for (int i = thread; i < count; i += kThreads) {
      // Small only for keys that start with the digits settled so far.
      const Key digit = (keys[i] ^ cut) >> shift;
      if (digit < kDigits) atomicAdd(&shared.histogram[digit], 1);
    }
    __syncthreads();
    if (thread < kDigits) {
      int above = 0;
      for (int digit = thread + 1; digit < kDigits; ++digit) above += shared.histogram[digit];
      const int reached = above + shared.histogram[thread];
      if (above < wanted && wanted <= reached) {
        shared.digit = thread;
        shared.wanted = wanted - above;
        shared.exact = wanted == reached;
      }
    }
    __syncthreads();
    cut |= static_cast<Key>(shared.digit) << shift;
    wanted = shared.wanted;
    if (shared.exact) break;
  }
  return cut;
}

// A bitonic sort, largest first. The size is a power of two.
__device__ inline void sort(Key* keys, int size) {
  for (int half = 1; half < size; half *= 2) {
    for (int gap = half; gap > 0; gap /= 2) {
      for (int pair = threadIdx.x; pair < size / 2; pair += kThreads) {
        const int low = 2 * pair - (pair & (gap - 1));
        const Key first = keys[low], second = keys[low + gap];
        const bool descending = (low & 2 * half) == 0;
        if ((first < second) == descending) {
          keys[low] = second;
          keys[low + gap] = first;
        }
      }
      __syncthreads();
    }
  }
}

// Puts the best `wanted` keys in order in `ranked`, which has room for the next power of two.
__device__ inline void rank(const Key* keys, int count, int wanted, Key* ranked,
                            Selection& shared) {
  if (wanted < count) {
    if (threadIdx.x == 0) shared.taken = 0;
    const Key cut = find_cut(keys, count, wanted, shared);
    for (int i = threadIdx.x; i < count; i += kThreads) {
      if (keys[i] >= cut) ranked[atomicAdd(&shared.taken, 1)] = keys[i];
    }
  } else {
    for (int i = threadIdx.x; i < count; i += kThreads) ranked[i] = keys[i];
  }
  const int size = ceil_power_of_two(wanted);
  for (int i = wanted + threadIdx.x; i < size; i += kThreads) ranked[i] = kNoKey;
  __syncthreads();
  sort(ranked, size);
}

}  // namespace trt_pipeline::nms

// Launching, shared memory and wide loads, for every kernel.
#pragma once

#include <cuda_fp16.h>

#include <climits>
#include <cmath>
#include <cstring>

#include "common/api.h"

namespace trt_pipeline {

constexpr int kWarpSize = 32;
constexpr unsigned kAllLanes = 0xffffffffu;
constexpr int kVectorBytes = 16;

template <class Int>
__host__ __device__ constexpr Int ceil_div(Int value, int divisor) {
  return (value + divisor - 1) / divisor;
}

__host__ __device__ constexpr int ceil_power_of_two(int value) {
  int power = 1;
  while (power < value) power *= 2;
  return power;
}

constexpr bool is_extent(int64_t value) { return value >= 0 && value <= TRT_PIPELINE_MAX_EXTENT; }

__host__ __device__ inline bool is_aligned(const void* address, int bytes = kVectorBytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// Neighbouring elements that one instruction moves.
template <class T, int kBytes = kVectorBytes>
struct alignas(kBytes) Pack {
  static constexpr int kSize = kBytes / sizeof(T);
  T at[kSize];

  __device__ static Pack load(const T* source) { return *reinterpret_cast<const Pack*>(source); }
  __device__ void store(T* target) const { *reinterpret_cast<Pack*>(target) = *this; }
};

// Two halves in one register. Held as separate variables, they cost a permutation at every move.
__device__ inline uint32_t to_halves(float low, float high) {
  const __half2_raw pair = __floats2half2_rn(low, high);
  uint32_t bits;
  memcpy(&bits, &pair, sizeof bits);
  return bits;
}

__device__ inline float2 from_halves(uint32_t bits) {
  __half2_raw pair;
  memcpy(&pair, &bits, sizeof bits);
  return __half22float2(pair);
}

// The sum over an aligned group of `lanes` lanes, a power of two. The whole warp must call it.
template <class T>
__device__ T lane_sum(T value, int lanes = kWarpSize) {
  for (int step = lanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

// Each kernel describes its shared memory as one struct, and is launched with that struct's size.
extern __shared__ uint4 block_memory[];

template <class Layout>
__device__ Layout& shared_memory() {
  return *reinterpret_cast<Layout*>(block_memory);
}

struct Grid {
  int64_t blocks;
  int threads;
  size_t shared_bytes;
};

template <class... Args>
cudaError_t launch(void (*kernel)(Args...), Grid grid, cudaStream_t stream, Args... args) {
  constexpr size_t kSharedBytesWithoutOptIn = 48 * 1024;
  if (grid.blocks == 0) return cudaSuccess;
  if (grid.blocks > INT_MAX) return cudaErrorInvalidValue;
  if (grid.shared_bytes > kSharedBytesWithoutOptIn) {
    const cudaError_t status = cudaFuncSetAttribute(
        kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(grid.shared_bytes));
    if (status != cudaSuccess) return status;
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, args...);
}

}  // namespace trt_pipeline

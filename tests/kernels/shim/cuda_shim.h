// What nvcc gives a .cu file, for g++. The harness includes it ahead of each kernel, as nvcc does
// cuda_runtime.h. Types, and FP16 arithmetic, come from the CUDA toolkit's own headers.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime_api.h>
#include <math.h>

#include <algorithm>
#include <cstring>

#include "fibres.h"
#include "ptx.h"

// Only now, or the toolkit's headers would choose their device code.
#define __CUDA_ARCH__ SHIM_ARCH
#undef __launch_bounds__
#define __launch_bounds__(...)

using std::max;
using std::min;

inline void __syncthreads(shim::Site site = shim::Site::here()) { shim::sync_block(site); }
inline void __syncwarp(shim::Site site = shim::Site::here()) { shim::sync_warp(site); }

namespace shim {

template <class T>
const Slot* show(unsigned mask, T value, Site site) {
  if (mask != 0xffffffffu) fail(site, "the shim knows only collectives of the whole warp");
  Slot slot{};
  std::memcpy(slot.words, &value, sizeof value);
  return exchange(site, slot);
}

template <class T>
T shuffle(unsigned mask, T value, unsigned source, Site site) {
  if (source >= kLanes) fail(site, "a shuffle from outside the warp");
  std::memcpy(&value, show(mask, value, site)[source].words, sizeof value);
  return value;
}

inline const void* opted_in_kernel;
inline size_t opted_in_bytes;

}  // namespace shim

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, shim::Site site = shim::Site::here()) {
  return shim::shuffle(mask, value, threadIdx.x % shim::kLanes ^ bits, site);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width, shim::Site site = shim::Site::here()) {
  const unsigned first = threadIdx.x % shim::kLanes / width * width;
  return shim::shuffle(mask, value, first + lane % width, site);
}

inline unsigned __ballot_sync(unsigned mask, bool vote, shim::Site site = shim::Site::here()) {
  const shim::Slot* votes = shim::show(mask, uint32_t{vote}, site);
  unsigned ballot = 0;
  for (int lane = 0; lane < shim::kLanes; ++lane) ballot |= votes[lane].words[0] << lane;
  return ballot;
}

inline int atomicAdd(int* address, int value) {
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a * (1 / b); }
inline float sinpif(float x) noexcept { return std::sin(M_PI * x); }
inline float cospif(float x) noexcept { return std::cos(M_PI * x); }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }

inline unsigned __float_as_uint(float value) {
  unsigned bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

inline float __uint_as_float(unsigned bits) {
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline size_t __cvta_generic_to_shared(const void* pointer) {
  return static_cast<const unsigned char*>(pointer) - shim::shared_base();
}

// There is no cudaMalloc, cudaMemcpy or synchronise here: a launcher that used one would not link.
#define cudaMemsetAsync(address, value, bytes, stream) \
  (std::memset(address, value, bytes), cudaSuccess)

template <class... Args>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Args...), cudaFuncAttribute attribute, int bytes) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || bytes > shim::kMaxSharedBytes) {
    return cudaErrorInvalidValue;
  }
  shim::opted_in_kernel = reinterpret_cast<const void*>(kernel);
  shim::opted_in_bytes = bytes;
  return cudaSuccess;
}

template <class... Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Args...),
                               Args... args) {
  const dim3 grid = config->gridDim, block = config->blockDim;
  const bool opted_in = shim::opted_in_kernel == reinterpret_cast<const void*>(kernel);
  if (config->dynamicSmemBytes > (opted_in ? shim::opted_in_bytes : 48 * 1024) || grid.x == 0 ||
      grid.y * grid.z * block.y * block.z != 1 || block.x == 0 || block.x % shim::kLanes != 0 ||
      block.x > shim::kMaxThreads) {
    return cudaErrorInvalidConfiguration;
  }
  auto body = [&] { kernel(args...); };
  shim::run_grid(
      grid.x, block.x, config->dynamicSmemBytes,
      [](void* closure) { (*static_cast<decltype(body)*>(closure))(); }, &body);
  return cudaSuccess;
}

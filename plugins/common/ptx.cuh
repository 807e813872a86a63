// The instructions that CUDA C++ has no spelling for. All inline PTX lives here, one instruction
// to a statement, which is the form that the CPU shim in tests/kernels interprets.
//
// In the fragment layouts below, g is lane / 4 and t is lane % 4. A 32-bit register holds two
// halves that are neighbours along the summed axis.
#pragma once

#include <type_traits>

#include "common/device.cuh"

namespace trt_pipeline::ptx {

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// 2 to the power x in one instruction, where exp2f spends several on subnormal results.
__device__ inline float exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// Starts a copy from global to shared memory. If the source does not exist, it is not read and
// zeros are written. SM 75 has no such instruction and copies at once.
template <int kBytes, class T>
__device__ void copy_async(T* target, const T* source, bool exists) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(target)), "l"(source), "r"(exists ? kBytes : 0)
                 : "memory");
    return;
  }
  if constexpr (kBytes == 8) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;"
                 :
                 : "r"(shared_address(target)), "l"(source), "r"(exists ? kBytes : 0)
                 : "memory");
    return;
  }
#endif
  using Piece = Pack<std::conditional_t<(kBytes < 4), uint16_t, uint32_t>, kBytes>;
  const Piece piece = exists ? *reinterpret_cast<const Piece*>(source) : Piece{};
  *reinterpret_cast<Piece*>(target) = piece;
}

// Waits for this thread's copies. Other threads see them after a barrier.
__device__ inline void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" : : : "memory");
#endif
}

// Loads four 8x8 matrices. Lanes 8i to 8i+7 point at the rows of matrix i, and m[i] receives its
// elements (g, 2t) and (g, 2t+1).
__device__ inline void load_matrices(uint32_t (&m)[4], const __half* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(row))
               : "memory");
}

// Likewise, but m[i] receives (2t, g) and (2t+1, g).
__device__ inline void load_matrices_transposed(uint32_t (&m)[4], const __half* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(row))
               : "memory");
}

// c[16x8] += a[16x16] * b[16x8] on tensor cores, from FP16 into FP32.
//   a: (g, 2t), (g+8, 2t), (g, 2t+8), (g+8, 2t+8)
//   b: (2t, g), (2t+8, g)
//   c: (g, 2t), (g, 2t+1), (g+8, 2t), (g+8, 2t+1)
__device__ inline void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
#pragma unroll
  for (int k = 0; k < 2; ++k) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(k == 0 ? b0 : b1));
  }
#endif
}

}  // namespace trt_pipeline::ptx

// Attention's two matrix products for one warp's 16 queries: on tensor cores for FP16, and in
// plain FP32 arithmetic for FP32.
//
// Both keep their results as the tensor cores do, so that one softmax serves both. A matrix is an
// array of 16x8 fragments. Four neighbouring lanes, a quad, share rows g and g + 8, where g is
// lane / 4: a lane's elements 0 and 1 are in the first row, and 2 and 3 in the second.
#pragma once

#include "attention/tiles.cuh"

namespace trt_pipeline::attention {

constexpr int kQuad = 4;

// This lane's share of a 16x8 fragment.
using Fragment = float[4];

__device__ inline int lane_index() { return threadIdx.x % kWarpSize; }

// Where this lane's element e of fragment f lies.
__device__ inline int fragment_row(int e) { return lane_index() / kQuad + e / 2 * 8; }
__device__ inline int fragment_column(int f, int e) {
  return f * 8 + lane_index() % kQuad * 2 + e % 2;
}

template <class T, int kHead>
class Products;

template <int kHead>
class Products<__half, kHead> {
 public:
  static constexpr int kKeys = kHead <= 96 ? 64 : 32;
  using Rows = Row<__half, kHead>;

  __device__ explicit Products(const Rows* queries) {
    const int lane = lane_index();
#pragma unroll
    for (int d = 0; d < kHead; d += 16) {
      ptx::load_matrices(queries_[d / 16], &queries[lane % 16].at[d + lane / 16 * 8]);
    }
  }

  // scores += queries keys^T
  __device__ void score(Fragment (&scores)[kKeys / 8], const Rows (&keys)[kKeys]) const {
    const int lane = lane_index();
#pragma unroll
    for (int d = 0; d < kHead; d += 16) {
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        uint32_t b[4];
        ptx::load_matrices(b, &keys[key + lane / 16 * 8 + lane % 8].at[d + lane / 8 % 2 * 8]);
        ptx::mma(scores[key / 8], queries_[d / 16], b[0], b[1]);
        ptx::mma(scores[key / 8 + 1], queries_[d / 16], b[2], b[3]);
      }
    }
  }

  // output += weights values. Two fragments of weights are one left operand as they stand.
  __device__ static void blend(Fragment (&output)[kHead / 8], const Fragment (&weights)[kKeys / 8],
                               const Rows (&values)[kKeys]) {
    const int lane = lane_index();
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      const Fragment& left = weights[key / 8];
      const Fragment& right = weights[key / 8 + 1];
      const uint32_t a[4] = {to_halves(left[0], left[1]), to_halves(left[2], left[3]),
                             to_halves(right[0], right[1]), to_halves(right[2], right[3])};
#pragma unroll
      for (int d = 0; d < kHead; d += 16) {
        uint32_t b[4];
        ptx::load_matrices_transposed(b, &values[key + lane % 16].at[d + lane / 16 * 8]);
        ptx::mma(output[d / 8], a, b[0], b[1]);
        ptx::mma(output[d / 8 + 1], a, b[2], b[3]);
      }
    }
  }

  __device__ static int output_column(int f, int e) { return fragment_column(f, e); }

 private:
  uint32_t queries_[kHead / 16][4];
};

template <int kHead>
class Products<float, kHead> {
 public:
  static constexpr int kKeys = kHead <= 64 ? 32 : 16;
  using Rows = Row<float, kHead>;

  __device__ explicit Products(const Rows* queries) : queries_(queries) {}

  __device__ void score(Fragment (&scores)[kKeys / 8], const Rows (&keys)[kKeys]) const {
#pragma unroll 2
    for (int d = 0; d < kHead; d += 4) {
      const Pack<float> upper = Pack<float>::load(&queries_[fragment_row(0)].at[d]);
      const Pack<float> lower = Pack<float>::load(&queries_[fragment_row(2)].at[d]);
#pragma unroll
      for (int n = 0; n < kKeys / kQuad; ++n) {
        const int f = n / 2, e = n % 2;
        const Pack<float> key = Pack<float>::load(&keys[fragment_column(f, e)].at[d]);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          scores[f][e] += upper.at[i] * key.at[i];
          scores[f][e + 2] += lower.at[i] * key.at[i];
        }
      }
    }
  }

  // The lanes of a quad take turns to lend the others their weights.
  __device__ static void blend(Fragment (&output)[kHead / 8], const Fragment (&weights)[kKeys / 8],
                               const Rows (&values)[kKeys]) {
#pragma unroll 1
    for (int lender = 0; lender < kQuad; ++lender) {
#pragma unroll
      for (int n = 0; n < kKeys / kQuad; ++n) {
        const float upper = __shfl_sync(kAllLanes, weights[n / 2][n % 2], lender, kQuad);
        const float lower = __shfl_sync(kAllLanes, weights[n / 2][n % 2 + 2], lender, kQuad);
        const Rows& row = values[n / 2 * 8 + lender * 2 + n % 2];
#pragma unroll
        for (int f = 0; f < kHead / 8; f += 2) {
          const Pack<float> value = Pack<float>::load(&row.at[output_column(f, 0)]);
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            output[f + i / 2][i % 2] += upper * value.at[i];
            output[f + i / 2][i % 2 + 2] += lower * value.at[i];
          }
        }
      }
    }
  }

  // A lane owns four adjacent columns in each pair of fragments, to read them as one pack.
  __device__ static int output_column(int f, int e) {
    return f / 2 * 16 + lane_index() % kQuad * 4 + f % 2 * 2 + e % 2;
  }

 private:
  const Rows* queries_;
};

}  // namespace trt_pipeline::attention

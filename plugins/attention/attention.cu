// Attention in one pass over the keys, after FlashAttention-2 (Dao, 2023).
//
// A block takes 64 queries of one head, 16 to a warp, and walks the keys a tile at a time. Scores
// and output stay in registers, and an online softmax rescales the output whenever a row's maximum
// grows, so nothing of size queries x keys is ever stored. V arrives while the scores are
// computed, and the next K while they are blended.
//
// Heads are padded with zeros in shared memory, up to the next size that is compiled.
#include "attention/launch.h"

#include <algorithm>

#include "attention/products.cuh"

namespace trt_pipeline::attention {
namespace {

template <class T, int kHead>
struct Tiles {
  Row<T, kHead> q[kBlockQueries];
  Row<T, kHead> k[Products<T, kHead>::kKeys];
  Row<T, kHead> v[Products<T, kHead>::kKeys];
};

// In elements. Zero along an axis that is broadcast.
struct BiasStrides {
  int64_t batch, head, query;
  int key;
};

// Turns this lane's products into scores: scaled, capped, biased, and -inf for keys out of sight.
template <class T>
class Scoring {
 public:
  __device__ Scoring(const TrtPipelineAttention& args, BiasStrides strides, unsigned head,
                     int first_query)
      : scale_(args.softcap ? args.scale / args.softcap : args.scale),
        softcap_(args.softcap),
        keys_(args.keys),
        key_stride_(strides.key) {
    const unsigned heads = args.heads;
    const int64_t offset = head / heads * strides.batch + head % heads * strides.head;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      // Rows past the last query repeat it, and are never written.
      const int query = min(first_query + fragment_row(2 * r), static_cast<int>(args.queries) - 1);
      const T* bias = static_cast<const T*>(args.bias);
      bias_[r] = bias ? bias + offset + query * strides.query : nullptr;
      visible_[r] = args.causal ? min(keys_, query + 1) : keys_;
    }
  }

  template <int kCount>
  __device__ void apply(Fragment (&scores)[kCount], int first_key) const {
    update(scores, first_key, [&](float score, int, int) { return score * scale_; });
    if (softcap_) {
      update(scores, first_key, [&](float score, int, int) { return softcap_ * tanhf(score); });
    }
    if (bias_[0]) {
      update(scores, first_key, [&](float score, int r, int key) {
        return key < keys_ ? score + static_cast<float>(bias_[r][key * key_stride_]) : score;
      });
    }
    if (first_key + kCount * 8 > visible_[0]) {
      update(scores, first_key,
             [&](float score, int r, int key) { return key < visible_[r] ? score : -INFINITY; });
    }
  }

 private:
  template <int kCount, class Change>
  __device__ static void update(Fragment (&scores)[kCount], int first_key, Change change) {
#pragma unroll
    for (int f = 0; f < kCount; ++f) {
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        scores[f][e] = change(scores[f][e], e / 2, first_key + fragment_column(f, e));
      }
    }
  }

  float scale_, softcap_;
  int keys_, key_stride_;
  const T* bias_[2];
  int visible_[2];
};

// The running softmax of this lane's two rows.
class OnlineSoftmax {
 public:
  // Turns scores into weights, and brings the output so far to the same scale.
  template <int kScores, int kOutputs>
  __device__ void absorb(Fragment (&scores)[kScores], Fragment (&output)[kOutputs]) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float peak = peak_[r];
#pragma unroll
      for (int n = 0; n < 2 * kScores; ++n) peak = fmaxf(peak, scores[n / 2][2 * r + n % 2]);
      peak = fmaxf(peak, __shfl_xor_sync(kAllLanes, peak, 1));
      peak = fmaxf(peak, __shfl_xor_sync(kAllLanes, peak, 2));

      // While a row is wholly masked, subtracting its peak would give NaN.
      const float base = peak == -INFINITY ? 0.0f : peak;
      const float decay = exp(peak_[r] - base);
      peak_[r] = peak;
      total_[r] *= decay;
#pragma unroll
      for (int n = 0; n < 2 * kOutputs; ++n) output[n / 2][2 * r + n % 2] *= decay;
#pragma unroll
      for (int n = 0; n < 2 * kScores; ++n) {
        float& score = scores[n / 2][2 * r + n % 2];
        score = exp(score - base);
        total_[r] += score;
      }
    }
  }

  __device__ float normaliser(int r) const {
    const float total = lane_sum(total_[r], kQuad);
    return total == 0 ? 0.0f : 1.0f / total;
  }

 private:
  // log2(e) is not folded into the scale: a bias of the lowest float would overflow to -inf.
  __device__ static float exp(float x) { return ptx::exp2(x * 1.44269504f); }

  float peak_[2] = {-INFINITY, -INFINITY};
  float total_[2] = {0, 0};  // Over this lane's columns only.
};

// Left to choose its own occupancy, ptxas spills registers to reach the next step.
constexpr int resident_blocks(int head) { return head <= 32 ? 4 : head <= 64 ? 3 : 2; }

template <class T, int kHead>
__global__ void __launch_bounds__(kThreads, resident_blocks(kHead))
    attend(TrtPipelineAttention args, BiasStrides strides) {
  using Math = Products<T, kHead>;
  constexpr int kKeys = Math::kKeys;
  const int queries = args.queries, head_size = args.head_size, value_size = args.value_size;

  // Late queries go first, since they have the most to do under a causal mask.
  const unsigned blocks_per_head = ceil_div(queries, kBlockQueries);
  const unsigned head = blockIdx.x / blocks_per_head;
  const int block_query = (blocks_per_head - 1 - blockIdx.x % blocks_per_head) * kBlockQueries;
  const int warp_row = threadIdx.x / kWarpSize * kWarpQueries;
  const int warp_query = block_query + warp_row;
  const bool has_queries = warp_query < queries;
  const int keys = min(static_cast<int>(args.keys),
                       args.causal ? block_query + kBlockQueries : TRT_PIPELINE_MAX_EXTENT);

  const T* q = static_cast<const T*>(args.q) + (head * args.queries + block_query) * head_size;
  const T* k = static_cast<const T*>(args.k) + head * args.keys * head_size;
  const T* v = static_cast<const T*>(args.v) + head * args.keys * value_size;
  Tiles<T, kHead>& tiles = shared_memory<Tiles<T, kHead>>();
  fetch(tiles.q, q, queries - block_query, head_size);
  fetch(tiles.k, k, keys, head_size);
  ptx::wait_for_copies();
  __syncthreads();

  Row<T, kHead>* own_rows = tiles.q + warp_row;
  const Math products(own_rows);
  const Scoring<T> scoring(args, strides, head, warp_query);
  OnlineSoftmax softmax;
  Fragment output[kHead / 8] = {};
  for (int key = 0; key < keys; key += kKeys) {
    fetch(tiles.v, v + int64_t{key} * value_size, keys - key, value_size);
    Fragment scores[kKeys / 8] = {};
    if (has_queries) products.score(scores, tiles.k);
    ptx::wait_for_copies();
    __syncthreads();

    const int next = key + kKeys;
    if (next < keys) fetch(tiles.k, k + int64_t{next} * head_size, keys - next, head_size);
    if (has_queries) {
      scoring.apply(scores, key);
      softmax.absorb(scores, output);
      Math::blend(output, scores, tiles.v);
    }
    ptx::wait_for_copies();
    __syncthreads();
  }
  if (!has_queries) return;

  // The result leaves through the warp's rows of the Q tile, so that global stores are wide.
  const float normalisers[2] = {softmax.normaliser(0), softmax.normaliser(1)};
#pragma unroll
  for (int f = 0; f < kHead / 8; ++f) {
#pragma unroll
    for (int e = 0; e < 4; e += 2) {
      const float gain = normalisers[e / 2];
      const Pack<T, 2 * sizeof(T)> pair{{T(output[f][e] * gain), T(output[f][e + 1] * gain)}};
      pair.store(&own_rows[fragment_row(e)].at[Math::output_column(f, e)]);
    }
  }
  __syncwarp();
  T* result = static_cast<T*>(args.output) + (head * args.queries + warp_query) * value_size;
  write_back(own_rows, result, queries - warp_query, value_size);
}

BiasStrides bias_strides(const int64_t (&shape)[4]) {
  const auto stride = [&](int axis, int64_t dense) { return shape[axis] == 1 ? 0 : dense; };
  return {stride(0, shape[1] * shape[2] * shape[3]), stride(1, shape[2] * shape[3]),
          stride(2, shape[3]), static_cast<int>(stride(3, 1))};
}

// Launches the first of the compiled head sizes that is large enough.
template <class T, int kHead, int... kLarger>
cudaError_t launch_fitting(const TrtPipelineAttention& args, cudaStream_t stream) {
  if constexpr (sizeof...(kLarger) > 0) {
    if (std::max(args.head_size, args.value_size) > kHead) {
      return launch_fitting<T, kLarger...>(args, stream);
    }
  }
  const int64_t blocks = args.batch * args.heads * ceil_div(args.queries, kBlockQueries);
  return launch(attend<T, kHead>, {blocks, kThreads, sizeof(Tiles<T, kHead>)}, stream, args,
                args.bias ? bias_strides(args.bias_shape) : BiasStrides{});
}

bool is_valid(const TrtPipelineAttention& args) {
  const int64_t scores[4] = {args.batch, args.heads, args.queries, args.keys};
  for (int axis = 0; axis < 4; ++axis) {
    if (!is_extent(scores[axis])) return false;
    if (args.bias && args.bias_shape[axis] != 1 && args.bias_shape[axis] != scores[axis]) {
      return false;
    }
  }
  return is_extent(args.batch * args.heads) && args.softcap >= 0 &&
         std::min(args.head_size, args.value_size) >= 1 &&
         std::max(args.head_size, args.value_size) <= TRT_PIPELINE_MAX_HEAD_SIZE;
}

}  // namespace
}  // namespace trt_pipeline::attention

cudaError_t trt_pipeline_attention(const TrtPipelineAttention* args, cudaStream_t stream) {
  using namespace trt_pipeline::attention;
  if (!is_valid(*args)) return cudaErrorInvalidValue;
  if (args->type == TRT_PIPELINE_FLOAT16) {
    return launch_fitting<__half, 16, 32, 48, 64, 96, 128>(*args, stream);
  }
  if (args->type == TRT_PIPELINE_FLOAT32) {
    return launch_fitting<float, 32, 48, 64, 128>(*args, stream);
  }
  return cudaErrorInvalidValue;
}

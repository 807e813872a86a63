// LayerNorm and RMSNorm.
//
// A row belongs to a team of threads: a few lanes for a narrow row, so that a block takes many
// rows, and up to a whole block for a wide one. Each thread keeps a slice of four 16-byte packs in
// registers, so a row of up to 32 KiB is read once. A longer row takes several slices, and all but
// the last are read again to be written.
//
// The statistics are FP32 and never subtract large squares. Values are measured from the row's
// first element, each slice is centred on its own mean, and slices merge by Chan's formula.
//
// Packs follow the 16-byte grid of memory rather than of the row. A row of any width is therefore
// read in vectors, apart from the pack at either end that it shares with its neighbour.
#include "layer_norm/launch.h"

#include <algorithm>
#include <type_traits>

#include "common/device.cuh"

namespace trt_pipeline {
namespace {

constexpr int kSlicePacks = 4;
constexpr int kMaxTeam = 512;
constexpr int kNarrowBlock = 128;

struct WarpTotals {
  float sums[kMaxTeam / kWarpSize];
  float squares[kMaxTeam / kWarpSize];
};

struct Moments {
  float count = 0, mean = 0;
  float squares = 0;  // Of the distances from the mean.

  __device__ void merge(const Moments& other) {
    const float share = __fdividef(other.count, fmaxf(count + other.count, 1));
    const float gap = other.mean - mean;
    squares += other.squares + gap * share * gap * count;
    mean += gap * share;
    count += other.count;
  }
};

// A pack as it lies in memory.
using Words = Pack<uint32_t>;

// A pack as numbers.
template <class T>
struct Values {
  static constexpr int kSize = Pack<T>::kSize;
  float at[kSize];

  __device__ static Values decode(const Words& words) {
    Values values;
#pragma unroll
    for (int w = 0; w < Words::kSize; ++w) {
      if constexpr (std::is_same_v<T, float>) {
        values.at[w] = __uint_as_float(words.at[w]);
      } else {
        const float2 pair = from_halves(words.at[w]);
        values.at[2 * w] = pair.x;
        values.at[2 * w + 1] = pair.y;
      }
    }
    return values;
  }

  __device__ Words encode() const {
    Words words;
#pragma unroll
    for (int w = 0; w < Words::kSize; ++w) {
      if constexpr (std::is_same_v<T, float>) {
        words.at[w] = __float_as_uint(at[w]);
      } else {
        words.at[w] = to_halves(at[2 * w], at[2 * w + 1]);
      }
    }
    return words;
  }
};

// One thread's view of a row. Unless kRagged, every pack is aligned and wholly inside or outside.
template <class T, bool kRagged>
struct Columns {
  static constexpr int kSize = Pack<T>::kSize;
  int width;
  int first;   // Of this thread's first pack. Negative if the pack starts before the row.
  int stride;  // Between this thread's packs.

  __device__ int start(int slice, int pack) const {
    return first + (slice * kSlicePacks + pack) * stride;
  }

  // These take the start of a pack that does not lie beyond the row.
  __device__ bool has(int start, int i) const {
    return !kRagged || (start + i >= 0 && start + i < width);
  }

  __device__ bool is_vector(const T* row, int start) const {
    return has(start, 0) && has(start, kSize - 1) && (!kRagged || is_aligned(row + start));
  }

  __device__ Words load(const T* row, int start) const {
    if (is_vector(row, start)) return Words::load(reinterpret_cast<const uint32_t*>(row + start));
    Values<T> values;
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      values.at[i] = has(start, i) ? static_cast<float>(row[start + i]) : 0.0f;
    }
    return values.encode();
  }

  __device__ void store(T* row, int start, const Values<T>& values) const {
    if (is_vector(row, start)) {
      return values.encode().store(reinterpret_cast<uint32_t*>(row + start));
    }
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (has(start, i)) row[start + i] = T(values.at[i]);
    }
  }

  template <class Visit>
  __device__ void for_each_pack(int slice, Visit visit) const {
#pragma unroll
    for (int p = 0; p < kSlicePacks; ++p) {
      if (start(slice, p) < width) visit(p, start(slice, p));
    }
  }
};

template <class T, bool kRagged>
struct Slice {
  Words packs[kSlicePacks] = {};

  __device__ void load(const T* row, const Columns<T, kRagged>& columns, int slice) {
    columns.for_each_pack(slice, [&](int p, int start) { packs[p] = columns.load(row, start); });
  }

  __device__ Moments moments(const Columns<T, kRagged>& columns, int slice, float origin) const {
    const auto for_each_value = [&](auto visit) {
      columns.for_each_pack(slice, [&](int p, int start) {
        const Values<T> x = Values<T>::decode(packs[p]);
#pragma unroll
        for (int i = 0; i < Values<T>::kSize; ++i) {
          if (columns.has(start, i)) visit(x.at[i] - origin);
        }
      });
    };
    int count = 0;
    float sum = 0, squares = 0;
    for_each_value([&](float x) {
      sum += x;
      ++count;
    });
    const float mean = __fdividef(sum, max(count, 1));
    for_each_value([&](float x) { squares += (x - mean) * (x - mean); });
    return {static_cast<float>(count), mean, squares};
  }
};

// A team of more than one warp is the whole block.
__device__ float team_sum(float value, int team, float (&totals)[kMaxTeam / kWarpSize]) {
  if (team <= kWarpSize) return lane_sum(value, team);
  const int lane = threadIdx.x % kWarpSize;
  value = lane_sum(value);
  if (lane == 0) totals[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  return lane_sum(lane < team / kWarpSize ? totals[lane] : 0.0f);
}

// Two blocks to a multiprocessor leave 64 registers a thread, too few for the ragged bookkeeping.
template <class T, bool kRagged>
__global__ void __launch_bounds__(kMaxTeam, kRagged ? 1 : 2)
    layer_norm(TrtPipelineLayerNorm args, int team, int slices) {
  constexpr int kSize = Pack<T>::kSize;
  const int64_t row = int64_t{blockIdx.x} * (blockDim.x / team) + threadIdx.x / team;
  // Teams past the last row stay for the shuffles, with a row of no columns.
  const bool has_row = row < args.rows;
  const int64_t offset = has_row ? row * args.width : 0;
  const T* x = static_cast<const T*>(args.x) + offset;
  const int overhang = kRagged ? reinterpret_cast<uintptr_t>(x) / sizeof(T) % kSize : 0;
  const Columns<T, kRagged> columns{has_row ? static_cast<int>(args.width) : 0,
                                    static_cast<int>(threadIdx.x % team) * kSize - overhang,
                                    team * kSize};

  Slice<T, kRagged> held;
  held.load(x, columns, 0);
  // Second, so that waiting for this one element does not hold back the loads above.
  const float origin = args.rms ? 0.0f : static_cast<float>(x[0]);
  Moments own = held.moments(columns, 0, origin);
#pragma unroll 1
  for (int slice = 1; slice < slices; ++slice) {
    held.load(x, columns, slice);
    own.merge(held.moments(columns, slice, origin));
  }

  WarpTotals& totals = shared_memory<WarpTotals>();
  const float per_column = 1.0f / static_cast<int>(args.width);
  const float mean = args.rms ? 0 : team_sum(own.count * own.mean, team, totals.sums) * per_column;
  const float gap = own.mean - mean;
  const float squares = team_sum(own.squares + own.count * gap * gap, team, totals.squares);
  const float gain = rsqrtf(squares * per_column + args.epsilon);

  // Backwards, because the last slice is still in registers.
#pragma unroll 1
  for (int slice = slices - 1; slice >= 0; --slice) {
    if (slice != slices - 1) held.load(x, columns, slice);
    columns.for_each_pack(slice, [&](int p, int start) {
      const auto weights = [&](const void* row) {
        return Values<T>::decode(columns.load(static_cast<const T*>(row), start));
      };
      const Values<T> scale = weights(args.scale);
      const Values<T> bias = args.bias ? weights(args.bias) : Values<T>{};
      Values<T> values = Values<T>::decode(held.packs[p]);
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        values.at[i] = ((values.at[i] - origin) - mean) * gain * scale.at[i] + bias.at[i];
      }
      columns.store(static_cast<T*>(args.y) + offset, start, values);
    });
  }
}

int team_size(int packs) {
  // With fewer lanes than this, one instruction would use only part of each memory sector.
  constexpr int kMinCoalesced = 4;
  const int threads = std::max(ceil_div(packs, kSlicePacks), std::min(packs, kMinCoalesced));
  if (threads <= kWarpSize) return ceil_power_of_two(threads);
  return std::min(ceil_div(threads, kWarpSize) * kWarpSize, kMaxTeam);
}

template <class T>
cudaError_t launch_layer_norm(const TrtPipelineLayerNorm& args, cudaStream_t stream) {
  constexpr int kSize = Pack<T>::kSize;
  const int width = static_cast<int>(args.width);
  const bool ragged = width % kSize != 0 || !is_aligned(args.x) || !is_aligned(args.y) ||
                      !is_aligned(args.scale) || !is_aligned(args.bias);
  const int packs = ceil_div(width + (ragged ? kSize - 1 : 0), kSize);
  const int team = team_size(packs);
  const int threads = team <= kWarpSize ? kNarrowBlock : team;
  const Grid grid{ceil_div(args.rows, threads / team), threads, sizeof(WarpTotals)};
  return launch(ragged ? layer_norm<T, true> : layer_norm<T, false>, grid, stream, args, team,
                ceil_div(packs, team * kSlicePacks));
}

}  // namespace
}  // namespace trt_pipeline

cudaError_t trt_pipeline_layer_norm(const TrtPipelineLayerNorm* args, cudaStream_t stream) {
  using namespace trt_pipeline;
  if (args->rows < 0 || !is_extent(args->width)) return cudaErrorInvalidValue;
  if (args->width == 0) return cudaSuccess;
  if (args->type == TRT_PIPELINE_FLOAT16) return launch_layer_norm<__half>(*args, stream);
  if (args->type == TRT_PIPELINE_FLOAT32) return launch_layer_norm<float>(*args, stream);
  return cudaErrorInvalidValue;
}

// Batched NMS in two kernels, with no word from the host between them.
//
// `collect` spreads over the whole GPU, reads each score once and lists those over the threshold.
// `suppress` then gives each image a block, which ranks that list and suppresses greedily. Its cost
// follows the number of candidates there really are, not max_candidates.
#include "nms/launch.h"

#include <algorithm>

#include "nms/suppression.cuh"

namespace trt_pipeline::nms {
namespace {

constexpr int kCollectThreads = 256;
constexpr int kSharedCandidates = 1024;

struct Workspace {
  int64_t found_room;   // For each image.
  int64_t ranked_room;  // Likewise. Zero if shared memory always suffices.
  Candidates ranked;
  Key* found;
  int* found_counts;
  size_t bytes;
};

struct SharedMemory {
  Box boxes[kSharedCandidates];
  Key keys[kSharedCandidates];
  int classes[kSharedCandidates];
  Selection selection;
  Progress progress;
};

// A team of lanes reads the scores of one anchor, kBytes at a time.
template <int kBytes, bool kMultiLabel>
__global__ void __launch_bounds__(kCollectThreads)
    collect(TrtPipelineNms args, Workspace workspace, int team, int blocks_per_image) {
  using Scores = Pack<float, kBytes>;
  const int classes = args.classes;
  const int64_t image = blockIdx.x / blocks_per_image;
  const int anchor = blockIdx.x % blocks_per_image * (kCollectThreads / team) + threadIdx.x / team;
  const int member = threadIdx.x % team;
  const auto append = [&](Key key) {
    const int slot = atomicAdd(&workspace.found_counts[image], 1);
    workspace.found[image * workspace.found_room + slot] = key;
  };

  Key best = kNoKey;
  if (anchor < args.anchors) {
    const float* row = args.scores + (image * args.anchors + anchor) * classes;
#pragma unroll 4
    for (int label = member * Scores::kSize; label < classes; label += team * Scores::kSize) {
      const Scores scores = Scores::load(row + label);
#pragma unroll
      for (int i = 0; i < Scores::kSize; ++i) {
        if (!(scores.at[i] > args.score_threshold)) continue;
        const Key key = make_key(scores.at[i], anchor * classes + label + i);
        if constexpr (kMultiLabel) append(key);
        best = max(best, key);
      }
    }
  }
  if constexpr (!kMultiLabel) {
    for (int step = team / 2; step > 0; step /= 2) {
      best = max(best, __shfl_xor_sync(kAllLanes, best, step));
    }
    if (member == 0 && best != kNoKey) append(best);
  }
}

__global__ void __launch_bounds__(kThreads, 1) suppress(TrtPipelineNms args, Workspace workspace) {
  SharedMemory& shared = shared_memory<SharedMemory>();
  const int64_t image = blockIdx.x;
  const int found = workspace.found_counts[image];
  const int count = min(found, args.max_candidates);

  Candidates list{shared.keys, shared.boxes, shared.classes};
  if (count > kSharedCandidates) {
    const int64_t offset = image * workspace.ranked_room;
    const Candidates& all = workspace.ranked;
    list = {all.keys + offset, all.boxes + offset, all.classes + offset};
  }
  rank(workspace.found + image * workspace.found_room, found, count, list.keys, shared.selection);
  Image(args, image).detect(list, count, shared.progress);
}

// Arrays go from the widest element to the narrowest, which keeps each aligned.
Workspace lay_out(const TrtPipelineNms& args) {
  Workspace space{};
  space.found_room = args.anchors * (args.multi_label ? args.classes : 1);
  const int ranked = static_cast<int>(std::min<int64_t>(space.found_room, args.max_candidates));
  space.ranked_room = ranked > kSharedCandidates ? ceil_power_of_two(ranked) : 0;

  const auto take = [&](auto*& array, int64_t per_image) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(args.workspace) + space.bytes;
    array = reinterpret_cast<std::remove_reference_t<decltype(array)>>(address);
    space.bytes += args.batch * per_image * sizeof(*array);
  };
  take(space.ranked.boxes, space.ranked_room);
  take(space.ranked.keys, space.ranked_room);
  take(space.found, space.found_room);
  take(space.ranked.classes, space.ranked_room);
  take(space.found_counts, 1);
  return space;
}

template <int kBytes>
cudaError_t launch_collect(const TrtPipelineNms& args, const Workspace& workspace,
                           cudaStream_t stream) {
  constexpr int kLoadsPerLane = 5;
  const int loads = static_cast<int>(args.classes) / Pack<float, kBytes>::kSize;
  const int team = std::min(ceil_power_of_two(ceil_div(loads, kLoadsPerLane)), kWarpSize);
  const int blocks_per_image = ceil_div(static_cast<int>(args.anchors), kCollectThreads / team);
  return launch(args.multi_label ? collect<kBytes, true> : collect<kBytes, false>,
                {args.batch * blocks_per_image, kCollectThreads, 0}, stream, args, workspace, team,
                blocks_per_image);
}

bool is_valid(const TrtPipelineNms& args) {
  return is_extent(args.batch) && is_extent(args.anchors) && is_extent(args.classes) &&
         is_extent(args.anchors * args.classes) && is_extent(args.max_detections) &&
         args.max_detections > 0 && args.max_candidates > 0 && args.max_per_class >= 0;
}

}  // namespace
}  // namespace trt_pipeline::nms

size_t trt_pipeline_nms_workspace(const TrtPipelineNms* args) {
  using namespace trt_pipeline::nms;
  return is_valid(*args) ? lay_out(*args).bytes : 0;
}

cudaError_t trt_pipeline_nms(const TrtPipelineNms* args, cudaStream_t stream) {
  using namespace trt_pipeline;
  using namespace trt_pipeline::nms;
  if (!is_valid(*args) || !is_aligned(args->workspace)) return cudaErrorInvalidValue;
  if (args->batch == 0) return cudaSuccess;

  const Workspace workspace = lay_out(*args);
  cudaError_t status =
      cudaMemsetAsync(workspace.found_counts, 0, args->batch * sizeof(int), stream);
  if (status != cudaSuccess) return status;

  const bool in_vectors = args->classes % Pack<float>::kSize == 0 && is_aligned(args->scores);
  status = in_vectors ? launch_collect<kVectorBytes>(*args, workspace, stream)
                      : launch_collect<sizeof(float)>(*args, workspace, stream);
  if (status != cudaSuccess) return status;
  return launch(suppress, {args->batch, kThreads, sizeof(SharedMemory)}, stream, *args, workspace);
}

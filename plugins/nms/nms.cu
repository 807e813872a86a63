// Batched NMS in two kernels, with no word from the host between them.
//
// `collect` spreads over the whole GPU, reads each score once and lists those over the threshold.
// `suppress` then gives each image a block, which ranks that list and suppresses greedily. Its cost
// follows the number of candidates there really are, not max_candidates.
//
// Given a head's logits, `collect_logits` takes the first kernel's place, and the second decodes
// the boxes of the candidates only.
#include "nms/launch.h"

#include <algorithm>

#include "nms/sources.cuh"
#include "nms/suppression.cuh"

namespace trt_pipeline::nms {
namespace {

constexpr int kCollectThreads = 256;
constexpr int kSharedCandidates = 1024;

struct Workspace {
  int64_t found_room;   // For each image.
  int64_t ranked_room;  // Likewise. Zero if shared memory always suffices.
  Key* ranked_keys;
  char* ranked_shapes;
  int* ranked_classes;
  Key* found;
  int* found_counts;
  size_t bytes;

  __device__ void append(int64_t image, Key key) const {
    found[image * found_room + atomicAdd(&found_counts[image], 1)] = key;
  }
};

template <class Shape>
struct SharedMemory {
  Shape shapes[kSharedCandidates];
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
        if constexpr (kMultiLabel) workspace.append(image, key);
        best = max(best, key);
      }
    }
  }
  if constexpr (!kMultiLabel) {
    for (int step = team / 2; step > 0; step /= 2) {
      best = max(best, __shfl_xor_sync(kAllLanes, best, step));
    }
    if (member == 0 && best != kNoKey) workspace.append(image, best);
  }
}

// A thread for each box. No logit under `floor` can reach the threshold, so few need a sigmoid,
// and a box whose objectness misses the threshold has its classes left unread.
template <class T>
__global__ void __launch_bounds__(kCollectThreads)
    collect_logits(TrtPipelineNms args, Workspace workspace, float floor, int blocks_per_image) {
  const int64_t image = blockIdx.x / blocks_per_image;
  const int box = blockIdx.x % blocks_per_image * kCollectThreads + threadIdx.x;
  if (box >= args.anchors) return;
  const Logits<T> logits(args, image, box);
  const float objectness = logits.objectness();
  if (!(objectness > args.score_threshold)) return;

  Key best = kNoKey;
  logits.for_each_class([&](int label, float logit) {
    if (logit < floor) return;
    const float score = sigmoid(logit) * objectness;
    if (!(score > args.score_threshold)) return;
    const Key key = make_key(score, box * static_cast<int>(args.classes) + label);
    if (args.multi_label) workspace.append(image, key);
    best = max(best, key);
  });
  if (!args.multi_label && best != kNoKey) workspace.append(image, best);
}

template <class Source>
__global__ void __launch_bounds__(kThreads, 1) suppress(TrtPipelineNms args, Workspace workspace) {
  using Shape = typename Source::Shape;
  SharedMemory<Shape>& shared = shared_memory<SharedMemory<Shape>>();
  const int64_t image = blockIdx.x;
  const int found = workspace.found_counts[image];
  const int count = min(found, args.max_candidates);

  Candidates<Shape> list{shared.keys, shared.shapes, shared.classes};
  if (count > kSharedCandidates) {
    const int64_t offset = image * workspace.ranked_room;
    list = {workspace.ranked_keys + offset,
            reinterpret_cast<Shape*>(workspace.ranked_shapes) + offset,
            workspace.ranked_classes + offset};
  }
  rank(workspace.found + image * workspace.found_room, found, count, list.keys, shared.selection);
  Image<Shape>(args, image).template detect<Source>(list, count, shared.progress);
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
  take(space.ranked_shapes, space.ranked_room * (args.rotated ? sizeof(RotatedBox) : sizeof(Box)));
  take(space.ranked_keys, space.ranked_room);
  take(space.found, space.found_room);
  take(space.ranked_classes, space.ranked_room);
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

template <class Source>
cudaError_t launch_suppress(const TrtPipelineNms& args, const Workspace& workspace,
                            cudaStream_t stream) {
  return launch(suppress<Source>,
                {args.batch, kThreads, sizeof(SharedMemory<typename Source::Shape>)}, stream, args,
                workspace);
}

cudaError_t from_scores(const TrtPipelineNms& args, const Workspace& workspace,
                        cudaStream_t stream) {
  const bool in_vectors = args.classes % Pack<float>::kSize == 0 && is_aligned(args.scores);
  const cudaError_t status = in_vectors ? launch_collect<kVectorBytes>(args, workspace, stream)
                                        : launch_collect<sizeof(float)>(args, workspace, stream);
  if (status != cudaSuccess) return status;
  return args.rotated ? launch_suppress<GivenRotatedBoxes>(args, workspace, stream)
                      : launch_suppress<GivenBoxes>(args, workspace, stream);
}

template <class T>
cudaError_t from_logits(const TrtPipelineNms& args, const Workspace& workspace,
                        cudaStream_t stream) {
  // A little under the threshold's logit, so that rounding cannot lose a candidate.
  const double threshold = std::clamp<double>(args.score_threshold, 0, 0.999);
  const float floor = std::log(threshold / (1 - threshold)) - 0.01;
  const int blocks_per_image = ceil_div(static_cast<int>(args.anchors), kCollectThreads);
  const cudaError_t status =
      launch(collect_logits<T>, {args.batch * blocks_per_image, kCollectThreads, 0}, stream, args,
             workspace, floor, blocks_per_image);
  return status == cudaSuccess ? launch_suppress<Logits<T>>(args, workspace, stream) : status;
}

bool is_valid_head(const TrtPipelineNms& args) {
  const TrtPipelineNmsHead& head = args.head;
  if (head.levels < 0 || head.levels > TRT_PIPELINE_NMS_MAX_LEVELS || head.anchors_per_cell < 0 ||
      head.anchors_per_cell > TRT_PIPELINE_NMS_MAX_ANCHORS || args.rotated) {
    return false;
  }
  const int groups = head.anchors_per_cell ? head.anchors_per_cell : 4;
  const int64_t least = head.anchors_per_cell ? kFirstClass + args.classes : 1;
  int64_t boxes = 0;
  for (const TrtPipelineNmsLevel* level = head.level; level != head.level + head.levels; ++level) {
    const int64_t cells = int64_t{level->height} * level->width;
    if (level->height < 0 || level->width < 0 || !is_extent(cells) || level->channels % groups ||
        level->channels / groups < least)
      return false;
    boxes += cells * std::max(head.anchors_per_cell, 1);
  }
  return boxes == args.anchors;
}

bool is_valid(const TrtPipelineNms& args) {
  return (args.head.levels == 0 || is_valid_head(args)) && is_extent(args.batch) &&
         is_extent(args.anchors) && is_extent(args.classes) &&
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
  const cudaError_t status =
      cudaMemsetAsync(workspace.found_counts, 0, args->batch * sizeof(int), stream);
  if (status != cudaSuccess) return status;

  if (args->head.levels == 0) return from_scores(*args, workspace, stream);
  return args->head.type == TRT_PIPELINE_FLOAT16 ? from_logits<__half>(*args, workspace, stream)
                                                 : from_logits<float>(*args, workspace, stream);
}

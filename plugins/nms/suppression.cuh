// Greedy suppression of one image's ranked candidates, by one block.
//
// Candidates go in rounds of 32. The block compares each with the survivors so far and with the
// earlier members of its round; one warp then settles the round from those bit masks. The work
// ends as soon as the output is full, and no candidates x candidates matrix is stored.
#pragma once

#include "nms/launch.h"
#include "nms/ranking.cuh"

namespace trt_pipeline::nms {

constexpr int kRound = kWarpSize;

struct alignas(kVectorBytes) Box {
  float left, top, right, bottom;
};

__device__ inline float area(const Box& box) {
  return __fmul_rn(box.right - box.left, box.bottom - box.top);
}

// __fmul_rn is never fused into a sum, so this rounds step by step as the ONNX expansion does.
__device__ inline bool overlaps(const Box& a, const Box& b, float threshold) {
  const float width = fminf(a.right, b.right) - fmaxf(a.left, b.left);
  const float height = fminf(a.bottom, b.bottom) - fmaxf(a.top, b.top);
  const float common = __fmul_rn(fmaxf(width, 0), fmaxf(height, 0));
  return common > 0 && __fdiv_rn(common, (area(a) + area(b)) - common) > threshold;
}

// Best first. Survivors are packed into the front of boxes and classes as the rounds go by.
struct Candidates {
  Key* keys;
  Box* boxes;
  int* classes;
};

// What stands in the way of one member of a round. The masks have a bit for each earlier member.
struct Rivals {
  bool suppressed;         // By a survivor of an earlier round.
  int earlier_classmates;  // Among those survivors.
  unsigned suppressor_mask;
  unsigned classmate_mask;
};

struct Progress {
  Rivals rivals[kRound];
  int survivors;
  int detections;  // Survivors that max_per_class lets through.
};

class Image {
 public:
  __device__ Image(const TrtPipelineNms& args, int64_t image) : args_(args), image_(image) {}

  __device__ void detect(const Candidates& list, int count, Progress& shared) const {
    for (int i = threadIdx.x; i < count; i += kThreads) {
      const int index = index_of(list.keys[i]);
      const float* box = box_at(index);
      list.boxes[i] = {fminf(box[0], box[2]), fminf(box[1], box[3]), fmaxf(box[0], box[2]),
                       fmaxf(box[1], box[3])};
      list.classes[i] = index % classes();
    }
    __syncthreads();

    int survivors = 0, detections = 0;
    for (int first = 0; first < count && detections < args_.max_detections; first += kRound) {
      const int members = min(kRound, count - first);
      for (int m = threadIdx.x / kWarpSize; m < members; m += kThreads / kWarpSize) {
        const Rivals rivals = find_rivals(list, first, m, survivors);
        if (lane() == 0) shared.rivals[m] = rivals;
      }
      __syncthreads();
      if (threadIdx.x < kWarpSize) settle(list, first, members, survivors, detections, shared);
      __syncthreads();
      survivors = shared.survivors;
      detections = shared.detections;
    }

    if (threadIdx.x == 0) args_.num_detections[image_] = detections;
    const float nothing[4] = {};
    for (int row = detections + threadIdx.x; row < args_.max_detections; row += kThreads) {
      write(row, nothing, 0, 0);
    }
  }

 private:
  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ int classes() const { return static_cast<int>(args_.classes); }
  __device__ int64_t pair_at(int index) const { return image_ * args_.anchors * classes() + index; }

  __device__ const float* box_at(int index) const {
    const int64_t anchor = image_ * args_.anchors + index / classes();
    return args_.boxes + 4 * (args_.per_class_boxes ? pair_at(index) : anchor);
  }

  __device__ void write(int row, const float* box, float score, int label) const {
    const int64_t slot = image_ * args_.max_detections + row;
#pragma unroll
    for (int i = 0; i < 4; ++i) args_.out_boxes[4 * slot + i] = box[i];
    args_.out_scores[slot] = score;
    args_.out_classes[slot] = label;
  }

  // One warp, for one member of the round that starts at `first`.
  __device__ Rivals find_rivals(const Candidates& list, int first, int member,
                                int survivors) const {
    const Box box = list.boxes[first + member];
    const int label = list.classes[first + member];
    const auto is_classmate = [&](int i) { return list.classes[i] == label; };
    const auto suppresses = [&](int i) {
      return (args_.class_agnostic || is_classmate(i)) &&
             overlaps(list.boxes[i], box, args_.iou_threshold);
    };

    bool suppressed = false;
    int classmates = 0;
    for (int i = lane(); i < survivors; i += kWarpSize) {
      suppressed = suppressed || suppresses(i);
      classmates += is_classmate(i);
    }
    const bool is_earlier = lane() < member;
    return {__ballot_sync(kAllLanes, suppressed) != 0,
            args_.max_per_class > 0 ? lane_sum(classmates) : 0,
            __ballot_sync(kAllLanes, is_earlier && suppresses(first + lane())),
            __ballot_sync(kAllLanes, is_earlier && is_classmate(first + lane()))};
  }

  // One warp, with a lane for each member.
  __device__ void settle(const Candidates& list, int first, int members, int survivors,
                         int detections, Progress& shared) const {
    const bool is_member = lane() < members;
    const Rivals rivals = is_member ? shared.rivals[lane()] : Rivals{true, 0, 0, 0};

    // A member depends only on earlier ones, so each step fixes at least one more for good, and
    // the only state that no longer changes is the greedy one.
    unsigned alive = __ballot_sync(kAllLanes, !rivals.suppressed);
    for (unsigned before = 0; alive != before;) {
      before = alive;
      alive = __ballot_sync(kAllLanes, !rivals.suppressed && !(rivals.suppressor_mask & before));
    }
    const bool survives = alive >> lane() & 1;
    const int place_in_class = rivals.earlier_classmates + __popc(rivals.classmate_mask & alive);
    const bool is_shown =
        survives && (args_.max_per_class == 0 || place_in_class < args_.max_per_class);
    const unsigned shown = __ballot_sync(kAllLanes, is_shown);
    const unsigned earlier = (1u << lane()) - 1;

    // Packing may overwrite this round's own entries, so all are read first.
    const Box box = survives ? list.boxes[first + lane()] : Box{};
    const int label = survives ? list.classes[first + lane()] : 0;
    __syncwarp();
    if (survives) {
      const int slot = survivors + __popc(alive & earlier);
      list.boxes[slot] = box;
      list.classes[slot] = label;
    }

    const int row = detections + __popc(shown & earlier);
    if (is_shown && row < args_.max_detections) {
      const int index = index_of(list.keys[first + lane()]);
      write(row, box_at(index), args_.scores[pair_at(index)], label);
    }
    if (lane() == 0) {
      shared.survivors = survivors + __popc(alive);
      shared.detections = min(detections + __popc(shown), args_.max_detections);
    }
  }

  const TrtPipelineNms& args_;
  int64_t image_;
};

}  // namespace trt_pipeline::nms

// Suppression of one image's ranked candidates, by one block.
//
// Candidates go in rounds of 32. The block compares each with the survivors so far and with the
// earlier members of its round; one warp then settles the round from those bit masks. The work
// ends as soon as the output is full, and no candidates x candidates matrix is stored.
#pragma once

#include "nms/launch.h"
#include "nms/ranking.cuh"
#include "nms/shapes.cuh"

namespace trt_pipeline::nms {

constexpr int kRound = kWarpSize;

// Best first. Those that go on to suppress are packed into the front of shapes and classes as the
// rounds go by. One that did not survive, which only a rotated box can be, has its class inverted.
template <class Shape>
struct Candidates {
  Key* keys;
  Shape* shapes;
  int* classes;
};

// What stands in the way of one member of a round. The masks have a bit for each earlier member.
struct Rivals {
  bool suppressed;         // By a member of an earlier round.
  int earlier_classmates;  // Among the survivors of those rounds.
  unsigned suppressor_mask;
  unsigned classmate_mask;
};

struct Progress {
  Rivals rivals[kRound];
  int suppressors;
  int detections;  // Survivors that max_per_class lets through.
};

template <class Shape>
class Image {
  using List = Candidates<Shape>;

 public:
  __device__ Image(const TrtPipelineNms& args, int64_t image) : args_(args), image_(image) {}

  template <class Source>
  __device__ void detect(const List& list, int count, Progress& shared) const {
    for (int i = threadIdx.x; i < count; i += kThreads) {
      const int index = index_of(list.keys[i]);
      list.shapes[i] = Source::shape(args_, image_, index / classes(), index % classes());
      list.classes[i] = index % classes();
    }
    __syncthreads();

    int suppressors = 0, detections = 0;
    for (int first = 0; first < count && detections < args_.max_detections; first += kRound) {
      const int members = min(kRound, count - first);
      for (int m = threadIdx.x / kWarpSize; m < members; m += kThreads / kWarpSize) {
        const Rivals rivals = find_rivals(list, first, m, suppressors);
        if (lane() == 0) shared.rivals[m] = rivals;
      }
      __syncthreads();
      if (threadIdx.x < kWarpSize) settle(list, first, members, suppressors, detections, shared);
      __syncthreads();
      suppressors = shared.suppressors;
      detections = shared.detections;
    }

    if (threadIdx.x == 0) args_.num_detections[image_] = detections;
    for (int row = detections + threadIdx.x; row < args_.max_detections; row += kThreads) {
      write(row, Box{}, 0, 0, 0);
    }
  }

 private:
  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ int classes() const { return static_cast<int>(args_.classes); }

  __device__ void write(int row, const Box& box, float score, int label, int anchor) const {
    const int64_t slot = image_ * args_.max_detections + row;
    float* corners = args_.out_boxes + 4 * slot;
    corners[0] = box.x1, corners[1] = box.y1, corners[2] = box.x2, corners[3] = box.y2;
    args_.out_scores[slot] = score;
    args_.out_classes[slot] = label;
    if (args_.out_sources) args_.out_sources[slot] = anchor;
  }

  // One warp, for one member of the round that starts at `first`.
  __device__ Rivals find_rivals(const List& list, int first, int member, int suppressors) const {
    const Shape shape = list.shapes[first + member];
    const int label = list.classes[first + member];
    const auto is_classmate = [&](int i) { return list.classes[i] == label; };
    const auto suppresses = [&](int i) {
      return (args_.class_agnostic || is_classmate(i) || list.classes[i] == ~label) &&
             overlaps(list.shapes[i], shape, args_.iou_threshold);
    };

    bool suppressed = false;
    int classmates = 0;
    for (int i = lane(); i < suppressors; i += kWarpSize) {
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
  __device__ void settle(const List& list, int first, int members, int suppressors, int detections,
                         Progress& shared) const {
    const bool is_member = lane() < members;
    const Rivals rivals = is_member ? shared.rivals[lane()] : Rivals{true, 0, 0, 0};

    // A member depends only on earlier ones, so each step fixes at least one more for good, and
    // the only state that no longer changes is the greedy one.
    const bool is_out = rivals.suppressed || (!Shape::kIsGreedy && rivals.suppressor_mask);
    unsigned alive = __ballot_sync(kAllLanes, !is_out);
    for (unsigned before = 0; Shape::kIsGreedy && alive != before;) {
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
    const unsigned kept = Shape::kIsGreedy ? alive : __ballot_sync(kAllLanes, is_member);
    const bool is_kept = kept >> lane() & 1;
    const Shape shape = is_kept ? list.shapes[first + lane()] : Shape{};
    const int label = is_kept ? list.classes[first + lane()] : 0;
    __syncwarp();
    if (is_kept) {
      const int slot = suppressors + __popc(kept & earlier);
      list.shapes[slot] = shape;
      list.classes[slot] = survives ? label : ~label;
    }

    const int row = detections + __popc(shown & earlier);
    if (is_shown && row < args_.max_detections) {
      const Key key = list.keys[first + lane()];
      write(row, corners(shape), score_of(key), label, index_of(key) / classes());
    }
    if (lane() == 0) {
      shared.suppressors = suppressors + __popc(kept);
      shared.detections = min(detections + __popc(shown), args_.max_detections);
    }
  }

  const TrtPipelineNms& args_;
  int64_t image_;
};

}  // namespace trt_pipeline::nms

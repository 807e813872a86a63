// Where a candidate's box comes from: a tensor of boxes, or the logits of a YOLO head.
#pragma once

#include "nms/launch.h"
#include "nms/shapes.cuh"

namespace trt_pipeline::nms {

struct GivenBoxes {
  using Shape = Box;

  __device__ static Box shape(const TrtPipelineNms& args, int64_t image, int box, int label) {
    const int64_t row = image * args.anchors + box;
    const float* at = args.boxes + 4 * (args.per_class_boxes ? row * args.classes + label : row);
    return {at[0], at[1], at[2], at[3]};
  }
};

struct GivenRotatedBoxes {
  using Shape = RotatedBox;

  __device__ static RotatedBox shape(const TrtPipelineNms& args, int64_t image, int box,
                                     int label) {
    return turn(GivenBoxes::shape(args, image, box, label),
                args.angles[image * args.anchors + box]);
  }
};

// An anchor's channels are x, y, width, height, objectness, and then the classes.
constexpr int kObjectness = 4, kFirstClass = 5;

__device__ inline float sigmoid(float logit) { return 1 / (1 + expf(-logit)); }

// The logits of one box. Boxes are numbered by level, then anchor, row and column.
//
// With anchors (YOLOv5), and s for the sigmoids, the centre is (2s - 0.5 + cell) * stride and the
// size is (2s)^2 * anchor. Without (YOLOv8), each side's distance from the cell's middle, in
// strides, is the mean of a softmax over its bins, or the value itself if there is one bin.
template <class T>
class Logits {
 public:
  using Shape = Box;

  __device__ static Box shape(const TrtPipelineNms& args, int64_t image, int box, int /*label*/) {
    const Logits logits(args, image, box);
    return args.head.anchors_per_cell ? logits.from_anchor() : logits.from_distances();
  }

  __device__ Logits(const TrtPipelineNms& args, int64_t image, int box)
      : classes_(static_cast<int>(args.classes)), has_anchors_(args.head.anchors_per_cell > 0) {
    const TrtPipelineNmsHead& head = args.head;
    const int per_cell = max(head.anchors_per_cell, 1);
    int number = 0;
    for (; box >= cells(head.level[number]) * per_cell; ++number)
      box -= cells(head.level[number]) * per_cell;
    const TrtPipelineNmsLevel& level = head.level[number];
    const int anchor = box / cells(level), cell = box % cells(level);

    const int64_t place = image * cells(level) + cell;
    channels_ = level.channels / per_cell;
    box_ = static_cast<const T*>(level.boxes) + (place * per_cell + anchor) * channels_;
    scores_ =
        has_anchors_ ? box_ + kFirstClass : static_cast<const T*>(level.scores) + place * classes_;
    x_ = cell % level.width, y_ = cell / level.width, stride_ = level.stride;
    anchor_width_ = level.anchors[anchor][0], anchor_height_ = level.anchors[anchor][1];
  }

  __device__ float objectness() const { return has_anchors_ ? sigmoid(channel(kObjectness)) : 1; }

  template <class Visit>
  __device__ void for_each_class(Visit visit) const {
    int label = 0;
    for (; is_aligned(scores_) && label + Vector::kSize <= classes_; label += Vector::kSize) {
      const Vector logits = Vector::load(scores_ + label);
#pragma unroll
      for (int i = 0; i < Vector::kSize; ++i) visit(label + i, static_cast<float>(logits.at[i]));
    }
    for (; label < classes_; ++label) visit(label, static_cast<float>(scores_[label]));
  }

 private:
  using Vector = Pack<T>;

  __device__ static int cells(const TrtPipelineNmsLevel& level) {
    return level.height * level.width;
  }
  __device__ float channel(int index) const { return static_cast<float>(box_[index]); }

  __device__ Box from_anchor() const {
    const auto doubled = [&](int index) { return 2 * sigmoid(channel(index)); };
    const float x = (doubled(0) + (x_ - 0.5f)) * stride_, y = (doubled(1) + (y_ - 0.5f)) * stride_;
    const float across = doubled(2), down = doubled(3);
    const float half_width = across * across * anchor_width_ / 2,
                half_height = down * down * anchor_height_ / 2;
    return {x - half_width, y - half_height, x + half_width, y + half_height};
  }

  __device__ Box from_distances() const {
    const float x = x_ + 0.5f, y = y_ + 0.5f;
    return {(x - distance(0)) * stride_, (y - distance(1)) * stride_, (x + distance(2)) * stride_,
            (y + distance(3)) * stride_};
  }

  __device__ float distance(int side) const {
    const int bins = channels_ / 4;
    if (bins == 1) return channel(side);
    float peak = -INFINITY, total = 0, moment = 0;
    for (int bin = 0; bin < bins; ++bin) peak = fmaxf(peak, channel(side * bins + bin));
    for (int bin = 0; bin < bins; ++bin) {
      const float weight = expf(channel(side * bins + bin) - peak);
      total += weight;
      moment += weight * bin;
    }
    return moment / total;
  }

  const T *box_, *scores_;
  int classes_, channels_;
  bool has_anchors_;
  float x_, y_, stride_, anchor_width_, anchor_height_;
};

}  // namespace trt_pipeline::nms

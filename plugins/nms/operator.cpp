// BatchedNms(boxes [B,N,4] or [B,N,C,4], scores [B,N,C][, angles [B,N]]), or with `strides`,
// BatchedNms(the logits of each level of a YOLO head)
//     -> num_detections [B,1], boxes [B,K,4], scores [B,K], classes [B,K][, sources [B,K]].
#include "common/operator.h"

#include <algorithm>

#include "nms/launch.h"

namespace trt_pipeline {
namespace {

enum Input { kBoxes, kScores, kAngles };
enum Output { kCount, kOutBoxes, kOutScores, kOutClasses, kOutSources };

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kMaxLevels = TRT_PIPELINE_NMS_MAX_LEVELS, kMaxAnchors = TRT_PIPELINE_NMS_MAX_ANCHORS;
static_assert(2 * kMaxLevels <= Inputs::kMax);

// What the attributes say of a head.
struct Head {
  explicit Head(const Attributes& attributes)
      : strides(attributes.reals("strides")),
        anchors(attributes.reals("anchors")),
        classes(attributes.integer("classes")) {}

  int levels() const { return static_cast<int>(strides.size()); }
  int anchors_per_cell() const { return static_cast<int>(anchors.size()) / (2 * levels()); }
  int inputs_per_level() const { return anchors.empty() ? 2 : 1; }

  const std::vector<float>&strides, &anchors;
  const int classes;
};

void check_size(int64_t boxes, int64_t classes) {
  require(boxes <= TRT_PIPELINE_MAX_EXTENT && boxes * classes <= TRT_PIPELINE_MAX_EXTENT,
          "an image has more than 2^30 elements of scores");
}

void check_pair(const Inputs& inputs) {
  require(inputs.count >= 2, "has ", inputs.count, " inputs, but needs 2");
  require(inputs.count <= 3, "has ", inputs.count, " inputs, but takes at most 3 without strides");
  const Dims &boxes = inputs.shapes[kBoxes], &scores = inputs.shapes[kScores],
             &angles = inputs.shapes[kAngles];
  const bool fits = scores.nbDims == 3 && (boxes.nbDims == 3 || boxes.nbDims == 4) &&
                    may_equal(boxes.d[0], scores.d[0]) && may_equal(boxes.d[1], scores.d[1]) &&
                    may_equal(boxes.d[boxes.nbDims - 1], 4) &&
                    (boxes.nbDims == 3 || boxes.d[2] == 1 || may_equal(boxes.d[2], scores.d[2]));
  require(fits, "boxes ", boxes, " and scores ", scores,
          " must be [B,N,4] or [B,N,C,4], and [B,N,C]");
  require(inputs.count == 2 || (angles.nbDims == 2 && may_equal(angles.d[0], scores.d[0]) &&
                                may_equal(angles.d[1], scores.d[1])),
          "angles ", angles, " must be [B,N] for scores ", scores);
  check_size(std::max<int64_t>(scores.d[1], 0), std::max<int64_t>(scores.d[2], 0));
}

void check_head(const Head& head, const Inputs& inputs) {
  const int per_cell = head.anchors_per_cell(), per_level = head.inputs_per_level();
  require(head.classes > 0, "attribute classes is needed with strides");
  require(per_cell <= kMaxAnchors && head.anchors.size() == 2 * head.strides.size() * per_cell,
          "attribute anchors must have up to ", kMaxAnchors, " pairs for each stride");
  require(inputs.count == head.levels() * per_level, "has ", inputs.count, " inputs, but needs ",
          per_level, " for each of ", head.levels(), " strides");
  for (int first = 0; first < inputs.count; first += per_level) {
    const Dims &boxes = inputs.shapes[first], &scores = inputs.shapes[first + per_level - 1];
    const bool is_level =
        boxes.nbDims == 4 && scores.nbDims == 4 && may_equal(boxes.d[0], inputs.shapes[0].d[0]);
    const int64_t channels = boxes.d[3];
    if (per_cell) {
      require(is_level && (channels < 0 ||
                           (channels % per_cell == 0 && channels / per_cell >= 5 + head.classes)),
              "level ", boxes, " must be [B,H,W,A*P], with ", per_cell, " anchors and P at least ",
              5 + head.classes);
    } else {
      require(is_level && (channels < 0 || (channels > 0 && channels % 4 == 0)) &&
                  may_equal(scores.d[0], boxes.d[0]) && may_equal(scores.d[1], boxes.d[1]) &&
                  may_equal(scores.d[2], boxes.d[2]) && may_equal(scores.d[3], head.classes),
              "level ", boxes, " and ", scores, " must be [B,H,W,4*R] and [B,H,W,", head.classes,
              "]");
    }
  }
}

void describe_head(const Head& head, const Inputs& inputs, TrtPipelineNms& args) {
  const int per_cell = head.anchors_per_cell();
  args.classes = head.classes;
  args.head.levels = head.levels();
  args.head.anchors_per_cell = per_cell;
  for (int i = 0; i < head.levels(); ++i) {
    const Dims& shape = inputs.shapes[i * head.inputs_per_level()];
    TrtPipelineNmsLevel& level = args.head.level[i];
    level.channels = static_cast<int32_t>(shape.d[3]);
    level.height = static_cast<int32_t>(shape.d[1]);
    level.width = static_cast<int32_t>(shape.d[2]);
    level.stride = head.strides[i];
    for (int j = 0; j < 2 * per_cell; ++j)
      level.anchors[j / 2][j % 2] = head.anchors[2 * per_cell * i + j];
    args.anchors += volume(shape, 1, 3) * std::max(per_cell, 1);
  }
}

// Everything but the pointers.
TrtPipelineNms describe(const Attributes& attributes, const Inputs& inputs) {
  TrtPipelineNms args{};
  args.batch = inputs.shapes[0].d[0];
  if (const Head head(attributes); head.levels()) {
    describe_head(head, inputs, args);
  } else {
    const Dims &boxes = inputs.shapes[kBoxes], &scores = inputs.shapes[kScores];
    args.anchors = scores.d[1];
    args.classes = scores.d[2];
    args.per_class_boxes = boxes.nbDims == 4 && boxes.d[2] != 1;
    args.rotated = inputs.count > kAngles;
  }
  check_size(args.anchors, args.classes);
  args.score_threshold = attributes.real("score_threshold");
  args.iou_threshold = attributes.real("iou_threshold");
  args.max_detections = attributes.integer("max_detections");
  args.max_per_class = attributes.integer("max_per_class");
  args.max_candidates = attributes.integer("max_candidates");
  args.class_agnostic = attributes.integer("class_agnostic");
  args.multi_label = attributes.integer("multi_label");
  return args;
}

class BatchedNms final : public Operator {
 public:
  BatchedNms()
      : Operator({"BatchedNms",
                  /*min_inputs=*/1,
                  /*max_inputs=*/2 * kMaxLevels,
                  {real("score_threshold", -kInfinity, kInfinity), real("iou_threshold", 0, 1),
                   integer("max_detections", 1), integer("max_per_class", 0),
                   integer("max_candidates", 1), flag("class_agnostic"), flag("multi_label"),
                   optional(flag("sources")), optional(integer("classes", 1)),
                   optional(list_of(real("strides", -kInfinity, kInfinity), kMaxLevels)),
                   optional(list_of(real("anchors", -kInfinity, kInfinity),
                                    2 * kMaxAnchors * kMaxLevels))}}) {}

  void check(const Attributes& attributes, const Inputs& inputs) const override {
    const Head head(attributes);
    head.levels() ? check_head(head, inputs) : check_pair(inputs);
  }

  int output_count(const Attributes& attributes) const override {
    return kOutSources + attributes.integer("sources");
  }

  bool takes_half(const Attributes& attributes) const override { return Head(attributes).levels(); }

  DataType output_type(int output, DataType) const override {
    return output == kOutBoxes || output == kOutScores ? DataType::kFLOAT : DataType::kINT32;
  }

  void output_shapes(const Attributes& attributes, const nvinfer1::DimsExprs* inputs,
                     nvinfer1::DimsExprs* outputs, nvinfer1::IExprBuilder& build) const override {
    const nvinfer1::IDimensionExpr* batch = inputs[0].d[0];
    const nvinfer1::IDimensionExpr* rows = build.constant(attributes.integer("max_detections"));
    outputs[kCount] = {2, {batch, build.constant(1)}};
    outputs[kOutBoxes] = {3, {batch, rows, build.constant(4)}};
    for (int i = kOutScores; i < output_count(attributes); ++i) outputs[i] = {2, {batch, rows}};
  }

  size_t workspace(const Attributes& attributes, const Inputs& largest) const override {
    const TrtPipelineNms args = describe(attributes, largest);
    return trt_pipeline_nms_workspace(&args);
  }

  cudaError_t enqueue(const Attributes& attributes, const Inputs& inputs,
                      const Launch& launch) const override {
    TrtPipelineNms args = describe(attributes, inputs);
    if (const Head head(attributes); head.levels()) {
      args.head.type = launch.type;
      for (int i = 0; i < head.levels(); ++i) {
        args.head.level[i].boxes = launch.inputs[i * head.inputs_per_level()];
        if (head.anchors.empty()) args.head.level[i].scores = launch.inputs[2 * i + 1];
      }
    } else {
      args.boxes = static_cast<const float*>(launch.inputs[kBoxes]);
      args.scores = static_cast<const float*>(launch.inputs[kScores]);
      if (args.rotated) args.angles = static_cast<const float*>(launch.inputs[kAngles]);
    }
    args.num_detections = static_cast<int32_t*>(launch.outputs[kCount]);
    args.out_boxes = static_cast<float*>(launch.outputs[kOutBoxes]);
    args.out_scores = static_cast<float*>(launch.outputs[kOutScores]);
    args.out_classes = static_cast<int32_t*>(launch.outputs[kOutClasses]);
    if (attributes.integer("sources"))
      args.out_sources = static_cast<int32_t*>(launch.outputs[kOutSources]);
    args.workspace = launch.workspace;
    return trt_pipeline_nms(&args, launch.stream);
  }
};

}  // namespace

const Operator& batched_nms() {
  static const BatchedNms op;
  return op;
}

}  // namespace trt_pipeline

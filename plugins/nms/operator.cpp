// BatchedNms(boxes [B,N,4] or [B,N,C,4], scores [B,N,C])
//     -> num_detections [B,1], boxes [B,K,4], scores [B,K], classes [B,K].
#include "common/operator.h"

#include "nms/launch.h"

namespace trt_pipeline {
namespace {

enum Input { kBoxes, kScores };
enum Output { kCount, kOutBoxes, kOutScores, kOutClasses, kOutputs };

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Everything but the pointers.
TrtPipelineNms describe(const Attributes& attributes, const Inputs& inputs) {
  const Dims &boxes = inputs.shapes[kBoxes], &scores = inputs.shapes[kScores];
  TrtPipelineNms args{};
  args.batch = scores.d[0];
  args.anchors = scores.d[1];
  args.classes = scores.d[2];
  args.per_class_boxes = boxes.nbDims == 4 && boxes.d[2] != 1;
  args.score_threshold = attributes.real("score_threshold");
  args.iou_threshold = attributes.real("iou_threshold");
  args.max_detections = attributes.integer("max_detections");
  args.max_per_class = attributes.integer("max_per_class");
  args.max_candidates = attributes.integer("max_candidates");
  args.class_agnostic = attributes.integer("class_agnostic");
  args.multi_label = attributes.integer("multi_label");
  return args;
}

void check_size(const Dims& scores) {
  require(volume(scores, 1, 3) <= TRT_PIPELINE_MAX_EXTENT, "scores ", scores,
          " has more than 2^30 elements in an image");
}

class BatchedNms final : public Operator {
 public:
  BatchedNms()
      : Operator({"BatchedNms",
                  /*min_inputs=*/2,
                  /*max_inputs=*/2,
                  kOutputs,
                  /*takes_half=*/false,
                  {real("score_threshold", -kInfinity, kInfinity), real("iou_threshold", 0, 1),
                   integer("max_detections", 1), integer("max_per_class", 0),
                   integer("max_candidates", 1), flag("class_agnostic"), flag("multi_label")}}) {}

  void check(const Attributes&, const Inputs& inputs) const override {
    const Dims &boxes = inputs.shapes[kBoxes], &scores = inputs.shapes[kScores];
    const bool fits = scores.nbDims == 3 && (boxes.nbDims == 3 || boxes.nbDims == 4) &&
                      may_equal(boxes.d[0], scores.d[0]) && may_equal(boxes.d[1], scores.d[1]) &&
                      may_equal(boxes.d[boxes.nbDims - 1], 4) &&
                      (boxes.nbDims == 3 || boxes.d[2] == 1 || may_equal(boxes.d[2], scores.d[2]));
    require(fits, "boxes ", boxes, " and scores ", scores,
            " must be [B,N,4] or [B,N,C,4], and [B,N,C]");
    check_size(scores);
  }

  DataType output_type(int output, DataType) const override {
    return output == kCount || output == kOutClasses ? DataType::kINT32 : DataType::kFLOAT;
  }

  void output_shapes(const Attributes& attributes, const nvinfer1::DimsExprs* inputs,
                     nvinfer1::DimsExprs* outputs, nvinfer1::IExprBuilder& build) const override {
    const nvinfer1::IDimensionExpr* batch = inputs[kScores].d[0];
    const nvinfer1::IDimensionExpr* rows = build.constant(attributes.integer("max_detections"));
    outputs[kCount] = {2, {batch, build.constant(1)}};
    outputs[kOutBoxes] = {3, {batch, rows, build.constant(4)}};
    outputs[kOutScores] = outputs[kOutClasses] = {2, {batch, rows}};
  }

  size_t workspace(const Attributes& attributes, const Inputs& largest) const override {
    check_size(largest.shapes[kScores]);
    const TrtPipelineNms args = describe(attributes, largest);
    return trt_pipeline_nms_workspace(&args);
  }

  cudaError_t enqueue(const Attributes& attributes, const Inputs& inputs,
                      const Launch& launch) const override {
    TrtPipelineNms args = describe(attributes, inputs);
    args.boxes = static_cast<const float*>(launch.inputs[kBoxes]);
    args.scores = static_cast<const float*>(launch.inputs[kScores]);
    args.num_detections = static_cast<int32_t*>(launch.outputs[kCount]);
    args.out_boxes = static_cast<float*>(launch.outputs[kOutBoxes]);
    args.out_scores = static_cast<float*>(launch.outputs[kOutScores]);
    args.out_classes = static_cast<int32_t*>(launch.outputs[kOutClasses]);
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

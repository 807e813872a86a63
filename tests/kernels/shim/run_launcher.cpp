// Runs one call through an operator's C launcher. The exit status is its cudaError_t.
#include <algorithm>
#include <functional>
#include <numeric>

#include "attention/launch.h"
#include "call.h"
#include "layer_norm/launch.h"
#include "nms/launch.h"

namespace {

TrtPipelineType type_of(const Tensor& tensor) {
  return tensor.type == 'e' ? TRT_PIPELINE_FLOAT16 : TRT_PIPELINE_FLOAT32;
}

cudaError_t layer_norm(const Call& call) {
  const std::vector<int64_t>& shape = call.inputs[0].shape;
  const int axis = call.attributes.at("axis");
  const auto split = axis < 0 ? shape.end() + axis : shape.begin() + axis;
  TrtPipelineLayerNorm args{};
  args.x = call.inputs[0].as<void>();
  args.scale = call.inputs[1].as<void>();
  if (call.inputs.size() > 2) args.bias = call.inputs[2].as<void>();
  args.y = call.outputs[0].as<void>();
  args.rows = std::accumulate(shape.begin(), split, int64_t{1}, std::multiplies());
  args.width = std::accumulate(split, shape.end(), int64_t{1}, std::multiplies());
  args.type = type_of(call.inputs[0]);
  args.epsilon = call.attributes.at("epsilon");
  args.rms = call.attributes.at("rms");
  return trt_pipeline_layer_norm(&args, nullptr);
}

cudaError_t attention(const Call& call) {
  const Tensor &q = call.inputs[0], &v = call.inputs[2];
  TrtPipelineAttention args{};
  args.q = q.as<void>();
  args.k = call.inputs[1].as<void>();
  args.v = v.as<void>();
  if (call.inputs.size() > 3) {
    args.bias = call.inputs[3].as<void>();
    std::copy_n(call.inputs[3].shape.begin(), 4, args.bias_shape);
  }
  args.output = call.outputs[0].as<void>();
  args.batch = q.shape[0];
  args.heads = q.shape[1];
  args.queries = q.shape[2];
  args.keys = v.shape[2];
  args.head_size = q.shape[3];
  args.value_size = v.shape[3];
  args.type = type_of(q);
  args.scale = call.attributes.at("scale");
  args.causal = call.attributes.at("causal");
  args.softcap = call.attributes.at("softcap");
  return trt_pipeline_attention(&args, nullptr);
}

void read_pair(const Call& call, TrtPipelineNms& args) {
  const Tensor &boxes = call.inputs[0], &scores = call.inputs[1];
  args.boxes = boxes.as<float>();
  args.scores = scores.as<float>();
  args.anchors = scores.shape[1];
  args.classes = scores.shape[2];
  args.per_class_boxes = boxes.shape.size() == 4;
  args.rotated = call.inputs.size() > 2;
  if (args.rotated) args.angles = call.inputs[2].as<float>();
}

void read_head(const Call& call, TrtPipelineNms& args) {
  const std::vector<float>& strides = call.lists.at("strides");
  const auto anchors = call.lists.find("anchors");
  const int per_cell =
      anchors == call.lists.end() ? 0 : anchors->second.size() / strides.size() / 2;
  args.classes = call.attributes.at("classes");
  args.head = {static_cast<int32_t>(strides.size()), per_cell, type_of(call.inputs[0])};
  for (int i = 0; i < args.head.levels; ++i) {
    const Tensor& boxes = call.inputs[per_cell ? i : 2 * i];
    TrtPipelineNmsLevel& level = args.head.level[i];
    level.boxes = boxes.as<void>();
    level.height = boxes.shape[1], level.width = boxes.shape[2], level.channels = boxes.shape[3];
    level.stride = strides[i];
    if (per_cell) {
      std::memcpy(level.anchors, &anchors->second[2 * per_cell * i], 2 * per_cell * sizeof(float));
    } else {
      level.scores = call.inputs[2 * i + 1].as<void>();
    }
    args.anchors += level.height * level.width * std::max(per_cell, 1);
  }
}

cudaError_t nms(const Call& call) {
  TrtPipelineNms args{};
  call.lists.count("strides") ? read_head(call, args) : read_pair(call, args);
  args.batch = call.inputs[0].shape[0];
  args.num_detections = call.outputs[0].as<int32_t>();
  args.out_boxes = call.outputs[1].as<float>();
  args.out_scores = call.outputs[2].as<float>();
  args.out_classes = call.outputs[3].as<int32_t>();
  if (call.outputs.size() > 4) args.out_sources = call.outputs[4].as<int32_t>();
  args.score_threshold = call.attributes.at("score_threshold");
  args.iou_threshold = call.attributes.at("iou_threshold");
  args.max_detections = call.attributes.at("max_detections");
  args.max_per_class = call.attributes.at("max_per_class");
  args.max_candidates = call.attributes.at("max_candidates");
  args.class_agnostic = call.attributes.at("class_agnostic");
  args.multi_label = call.attributes.at("multi_label");
  const Buffer workspace(trt_pipeline_nms_workspace(&args));
  args.workspace = workspace.data();
  return trt_pipeline_nms(&args, nullptr);
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, cudaError_t (*)(const Call&)> launchers{
      {"FusedLayerNorm", layer_norm}, {"FusedAttention", attention}, {"BatchedNms", nms}};
  const Call call(argc, argv);
  const cudaError_t status = launchers.at(call.op)(call);
  call.save_outputs();
  return status;
}

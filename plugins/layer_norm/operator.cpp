// FusedLayerNorm(X, scale[, bias]) -> Y, over the axes from `axis` to the last.
#include "common/operator.h"

#include "layer_norm/launch.h"

namespace trt_pipeline {
namespace {

int first_axis(const Attributes& attributes, const Dims& x) {
  const int axis = attributes.integer("axis");
  require(axis >= -x.nbDims && axis < x.nbDims, "axis ", axis, " is not an axis of X ", x);
  return axis < 0 ? axis + x.nbDims : axis;
}

class FusedLayerNorm final : public Operator {
 public:
  FusedLayerNorm()
      : Operator({"FusedLayerNorm",
                  /*min_inputs=*/2,
                  /*max_inputs=*/3,
                  {integer("axis", -Dims::MAX_DIMS, Dims::MAX_DIMS - 1),
                   real("epsilon", 0, std::numeric_limits<float>::max()), flag("rms")}}) {}

  void check(const Attributes& attributes, const Inputs& inputs) const override {
    const Dims& x = inputs.shapes[0];
    const int64_t width = volume(x, first_axis(attributes, x), x.nbDims);
    require(width <= TRT_PIPELINE_MAX_EXTENT, "X ", x, " has more than 2^30 elements in a row");
    for (int i = 1; i < inputs.count; ++i) {
      const Dims& weight = inputs.shapes[i];
      require(may_equal(volume(weight, 0, weight.nbDims), width), i == 1 ? "scale " : "bias ",
              weight, " must have ", width, " elements to normalise X ", x);
    }
  }

  void output_shapes(const Attributes&, const nvinfer1::DimsExprs* inputs,
                     nvinfer1::DimsExprs* outputs, nvinfer1::IExprBuilder&) const override {
    outputs[0] = inputs[0];
  }

  cudaError_t enqueue(const Attributes& attributes, const Inputs& inputs,
                      const Launch& launch) const override {
    const Dims& x = inputs.shapes[0];
    const int axis = first_axis(attributes, x);
    TrtPipelineLayerNorm args{};
    args.x = launch.inputs[0];
    args.scale = launch.inputs[1];
    args.bias = inputs.count > 2 ? launch.inputs[2] : nullptr;
    args.y = launch.outputs[0];
    args.rows = volume(x, 0, axis);
    args.width = volume(x, axis, x.nbDims);
    args.type = launch.type;
    args.epsilon = attributes.real("epsilon");
    args.rms = attributes.integer("rms");
    return trt_pipeline_layer_norm(&args, launch.stream);
  }
};

}  // namespace

const Operator& fused_layer_norm() {
  static const FusedLayerNorm op;
  return op;
}

}  // namespace trt_pipeline

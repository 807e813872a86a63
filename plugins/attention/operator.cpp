// FusedAttention(Q [B,H,Lq,D], K [B,H,Lk,D], V [B,H,Lk,Dv][, bias]) -> [B,H,Lq,Dv].
#include "common/operator.h"

#include <algorithm>

#include "attention/launch.h"

namespace trt_pipeline {
namespace {

enum Input { kQ, kK, kV, kBias };
enum Axis { kBatch, kHeads, kLength, kSize, kRank };

constexpr double kLargest = std::numeric_limits<float>::max();

class FusedAttention final : public Operator {
 public:
  FusedAttention()
      : Operator(
            {"FusedAttention",
             /*min_inputs=*/3,
             /*max_inputs=*/4,
             {real("scale", -kLargest, kLargest), flag("causal"), real("softcap", 0, kLargest)}}) {}

  void check(const Attributes&, const Inputs& inputs) const override {
    for (int i = 0; i < inputs.count; ++i) {
      require(inputs.shapes[i].nbDims == kRank, "input ", i, " is ", inputs.shapes[i],
              ", but must have four axes");
    }
    const Dims &q = inputs.shapes[kQ], &k = inputs.shapes[kK], &v = inputs.shapes[kV];
    const auto agree = [](const Dims& a, const Dims& b, Axis axis) {
      return may_equal(a.d[axis], b.d[axis]);
    };
    require(agree(q, k, kBatch) && agree(q, k, kHeads) && agree(q, k, kSize) &&
                agree(q, v, kBatch) && agree(q, v, kHeads) && agree(k, v, kLength),
            "Q ", q, ", K ", k, " and V ", v, " must be [B,H,Lq,D], [B,H,Lk,D] and [B,H,Lk,Dv]");
    for (const int64_t size : {q.d[kSize], v.d[kSize]}) {
      require(size != 0 && size <= TRT_PIPELINE_MAX_HEAD_SIZE, "the head size is ", size,
              ", but must be from 1 to ", TRT_PIPELINE_MAX_HEAD_SIZE);
    }
    if (inputs.count <= kBias) return;
    const Dims& bias = inputs.shapes[kBias];
    const Dims scores{kRank, {q.d[kBatch], q.d[kHeads], q.d[kLength], k.d[kLength]}};
    for (int axis = 0; axis < kRank; ++axis) {
      require(bias.d[axis] == 1 || may_equal(bias.d[axis], scores.d[axis]), "bias ", bias,
              " does not broadcast to the scores ", scores);
    }
  }

  void output_shapes(const Attributes&, const nvinfer1::DimsExprs* inputs,
                     nvinfer1::DimsExprs* outputs, nvinfer1::IExprBuilder&) const override {
    outputs[0] = inputs[kQ];
    outputs[0].d[kSize] = inputs[kV].d[kSize];
  }

  cudaError_t enqueue(const Attributes& attributes, const Inputs& inputs,
                      const Launch& launch) const override {
    const Dims &q = inputs.shapes[kQ], &v = inputs.shapes[kV];
    TrtPipelineAttention args{};
    args.q = launch.inputs[kQ];
    args.k = launch.inputs[kK];
    args.v = launch.inputs[kV];
    if (inputs.count > kBias) {
      args.bias = launch.inputs[kBias];
      std::copy_n(inputs.shapes[kBias].d, kRank, args.bias_shape);
    }
    args.output = launch.outputs[0];
    args.batch = q.d[kBatch];
    args.heads = q.d[kHeads];
    args.queries = q.d[kLength];
    args.keys = v.d[kLength];
    args.head_size = q.d[kSize];
    args.value_size = v.d[kSize];
    args.type = launch.type;
    args.scale = attributes.real("scale");
    args.causal = attributes.integer("causal");
    args.softcap = attributes.real("softcap");
    return trt_pipeline_attention(&args, launch.stream);
  }
};

}  // namespace

const Operator& fused_attention() {
  static const FusedAttention op;
  return op;
}

}  // namespace trt_pipeline

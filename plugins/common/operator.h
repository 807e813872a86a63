// What an operator supplies to become a TensorRT plugin. plugin.cpp does the rest.
#pragma once

#include <NvInferRuntime.h>

#include <limits>
#include <sstream>
#include <stdexcept>
#include <vector>

#include "common/api.h"

namespace trt_pipeline {

using nvinfer1::DataType;
using nvinfer1::Dims;

inline std::ostream& operator<<(std::ostream& out, const Dims& shape) {
  out << '[';
  for (int axis = 0; axis < shape.nbDims; ++axis) out << (axis ? "," : "") << shape.d[axis];
  return out << ']';
}

// Throws the message unless the condition holds. The plugin logs it and tells TensorRT it failed.
template <class... Parts>
void require(bool condition, const Parts&... message) {
  if (condition) return;
  std::ostringstream text;
  (text << ... << message);
  throw std::invalid_argument(text.str());
}

struct AttributeSpec {
  const char* name;
  nvinfer1::PluginFieldType type;
  double lowest, highest;
};

constexpr AttributeSpec integer(const char* name, int lowest,
                                int highest = TRT_PIPELINE_MAX_EXTENT) {
  return {name, nvinfer1::PluginFieldType::kINT32, 1.0 * lowest, 1.0 * highest};
}

constexpr AttributeSpec flag(const char* name) { return integer(name, 0, 1); }

constexpr AttributeSpec real(const char* name, double lowest, double highest) {
  return {name, nvinfer1::PluginFieldType::kFLOAT32, lowest, highest};
}

// A node's attributes, all present and in range.
class Attributes {
 public:
  Attributes(const std::vector<AttributeSpec>& specs, const nvinfer1::PluginFieldCollection* given);

  int32_t integer(const char* name) const { return find(name).integer; }
  float real(const char* name) const { return find(name).real; }

  // Views of the values, valid while this object lives.
  std::vector<nvinfer1::PluginField> fields() const;

 private:
  struct Value {
    AttributeSpec spec;
    int32_t integer;
    float real;
  };

  const Value& find(const char* name) const;

  std::vector<Value> values_;
};

// A node's inputs. While the engine is being built, an extent that is not yet known is negative.
struct Inputs {
  static constexpr int kMax = 4;
  int count;
  Dims shapes[kMax];
};

inline bool may_equal(int64_t a, int64_t b) { return a < 0 || b < 0 || a == b; }

// The product of the extents from `first` up to `last`, or -1 if one is unknown.
inline int64_t volume(const Dims& shape, int first, int last) {
  int64_t product = 1;
  for (int axis = first; axis < last; ++axis) {
    if (shape.d[axis] < 0) return -1;
    product *= shape.d[axis];
  }
  return product;
}

struct Launch {
  TrtPipelineType type;
  const void* const* inputs;
  void* const* outputs;
  void* workspace;
  cudaStream_t stream;
};

struct Signature {
  const char* name;
  int min_inputs, max_inputs, outputs;
  bool takes_half;  // All inputs are of one type: FP32, or FP16 if this is set.
  std::vector<AttributeSpec> attributes;
};

// Stateless. Every method after `check` is given only inputs that have passed it.
class Operator {
 public:
  explicit Operator(Signature signature) : signature(std::move(signature)) {}
  virtual ~Operator() = default;

  virtual void check(const Attributes& attributes, const Inputs& inputs) const = 0;
  virtual DataType output_type(int /*output*/, DataType input_type) const { return input_type; }
  virtual void output_shapes(const Attributes& attributes, const nvinfer1::DimsExprs* inputs,
                             nvinfer1::DimsExprs* outputs, nvinfer1::IExprBuilder& build) const = 0;
  virtual size_t workspace(const Attributes&, const Inputs& /*largest*/) const { return 0; }
  virtual cudaError_t enqueue(const Attributes& attributes, const Inputs& inputs,
                              const Launch& launch) const = 0;

  const Signature signature;
};

const Operator& fused_layer_norm();
const Operator& fused_attention();
const Operator& batched_nms();

}  // namespace trt_pipeline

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
  int max_length = 1;
  bool is_optional = false;
};

constexpr AttributeSpec integer(const char* name, int lowest,
                                int highest = TRT_PIPELINE_MAX_EXTENT) {
  return {name, nvinfer1::PluginFieldType::kINT32, 1.0 * lowest, 1.0 * highest};
}

constexpr AttributeSpec flag(const char* name) { return integer(name, 0, 1); }

constexpr AttributeSpec real(const char* name, double lowest, double highest) {
  return {name, nvinfer1::PluginFieldType::kFLOAT32, lowest, highest};
}

constexpr AttributeSpec list_of(AttributeSpec spec, int max_length) {
  spec.max_length = max_length;
  return spec;
}

// Left out, it reads as 0 or as an empty list. Nodes and plans from before it was added lack it.
constexpr AttributeSpec optional(AttributeSpec spec) {
  spec.is_optional = true;
  return spec;
}

// A node's attributes, all in range.
class Attributes {
 public:
  Attributes(const std::vector<AttributeSpec>& specs, const nvinfer1::PluginFieldCollection* given);

  int32_t integer(const char* name) const { return find(name).integer; }
  float real(const char* name) const { return reals(name).at(0); }
  const std::vector<float>& reals(const char* name) const { return find(name).reals; }

  // Views of the values, valid while this object lives.
  std::vector<nvinfer1::PluginField> fields() const;

 private:
  struct Value {
    AttributeSpec spec;
    bool is_given;
    int32_t integer;
    std::vector<float> reals;
  };

  const Value& find(const char* name) const;

  std::vector<Value> values_;
};

// A node's inputs. While the engine is being built, an extent that is not yet known is negative.
struct Inputs {
  static constexpr int kMax = 10;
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
  int min_inputs, max_inputs;
  std::vector<AttributeSpec> attributes;
};

// Stateless. Every method that takes inputs is given only those that have passed `check`.
class Operator {
 public:
  explicit Operator(Signature signature) : signature(std::move(signature)) {}
  virtual ~Operator() = default;

  virtual void check(const Attributes& attributes, const Inputs& inputs) const = 0;
  virtual int output_count(const Attributes&) const { return 1; }
  // All inputs are of one type: FP32, or FP16 if this allows it.
  virtual bool takes_half(const Attributes&) const { return true; }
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

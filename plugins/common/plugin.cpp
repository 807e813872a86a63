// The one IPluginV3 and creator behind every operator, and the library's entry points.
//
// Only TensorRT's headers are needed. The library does not link against TensorRT.
#include <atomic>
#include <cstdio>
#include <iterator>
#include <string>

#include "common/operator.h"

namespace trt_pipeline {
namespace {

using namespace nvinfer1;

// Plans find their plugins by these, so any change but a new optional attribute needs a new
// version.
constexpr char kVersion[] = "1";
constexpr char kNamespace[] = "trt_pipeline";

// Stored beside the attributes, because enqueue is not told whether an optional input is there.
constexpr AttributeSpec kInputCount = integer("input_count", 0, Inputs::kMax);

constexpr int32_t kSuccess = 0, kFailure = 1;

std::atomic<ILoggerFinder*> logger_finder;

void log_error(const Operator& op, const char* node, const char* problem) noexcept {
  char line[1024];
  std::snprintf(line, sizeof line, "%s \"%.400s\": %s", op.signature.name, node, problem);
  ILoggerFinder* finder = logger_finder;
  if (ILogger* logger = finder ? finder->findLogger() : nullptr) {
    logger->log(ILogger::Severity::kERROR, line);
  } else {
    std::fprintf(stderr, "%s\n", line);
  }
}

// Everything that can throw runs through here, since no exception may reach TensorRT.
template <class Work>
int32_t guarded(const Operator& op, const char* node, Work work) noexcept {
  try {
    work();
    return kSuccess;
  } catch (const std::exception& error) {
    log_error(op, node, error.what());
    return kFailure;
  }
}

Dims shape_of(const PluginTensorDesc& tensor) { return tensor.dims; }
Dims shape_of(const DynamicPluginTensorDesc& tensor) { return tensor.desc.dims; }
Dims shape_of(const DimsExprs& tensor) {
  Dims shape{};
  shape.nbDims = tensor.nbDims;
  for (int axis = 0; axis < tensor.nbDims; ++axis) {
    shape.d[axis] = tensor.d[axis]->isConstant() ? tensor.d[axis]->getConstantValue() : -1;
  }
  return shape;
}

class Plugin final : public IPluginV3,
                     public IPluginV3OneCore,
                     public IPluginV3OneBuild,
                     public IPluginV3OneRuntime {
 public:
  Plugin(const Operator& op, std::string node, Attributes attributes, int input_count)
      : op_(op),
        node_(std::move(node)),
        attributes_(std::move(attributes)),
        input_count_(input_count),
        fields_(attributes_.fields()) {
    fields_.emplace_back(kInputCount.name, &input_count_, kInputCount.type, 1);
    collection_ = {static_cast<int32_t>(fields_.size()), fields_.data()};
  }

  Plugin(const Plugin&) = delete;  // The fields point into the original.

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }

  IPluginV3* clone() noexcept override {
    IPluginV3* copy = nullptr;
    guard([&] { copy = new Plugin(op_, node_, attributes_, input_count_); });
    return copy;
  }

  const char* getPluginName() const noexcept override { return op_.signature.name; }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return kNamespace; }
  int32_t getNbOutputs() const noexcept override { return op_.output_count(attributes_); }

  int32_t getOutputDataTypes(DataType* outputs, int32_t output_count, const DataType* inputs,
                             int32_t input_count) const noexcept override {
    return guard([&] {
      check_count(input_count);
      require(accepts(inputs[0]), "inputs must be float32",
              op_.takes_half(attributes_) ? " or float16" : "");
      for (int i = 1; i < input_count; ++i) {
        require(inputs[i] == inputs[0], "input ", i, " must have the type of input 0");
      }
      for (int i = 0; i < output_count; ++i) outputs[i] = op_.output_type(i, inputs[0]);
    });
  }

  int32_t getOutputShapes(const DimsExprs* inputs, int32_t input_count, const DimsExprs*, int32_t,
                          DimsExprs* outputs, int32_t, IExprBuilder& build) noexcept override {
    return guard([&] {
      input_count_ = checked(inputs, input_count).count;
      op_.output_shapes(attributes_, inputs, outputs, build);
    });
  }

  bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors,
                                 int32_t input_count, int32_t) noexcept override {
    const DataType input = tensors[0].desc.type;
    const int output = position - input_count;
    return accepts(input) && tensors[position].desc.format == TensorFormat::kLINEAR &&
           tensors[position].desc.type == (output < 0 ? input : op_.output_type(output, input));
  }

  int32_t configurePlugin(const DynamicPluginTensorDesc* inputs, int32_t input_count,
                          const DynamicPluginTensorDesc*, int32_t) noexcept override {
    return guard([&] { input_count_ = checked(inputs, input_count).count; });
  }

  size_t getWorkspaceSize(const DynamicPluginTensorDesc* inputs, int32_t input_count,
                          const DynamicPluginTensorDesc*, int32_t) const noexcept override {
    size_t bytes = 0;
    guard([&] {
      Inputs largest = checked(inputs, input_count);
      for (int i = 0; i < input_count; ++i) largest.shapes[i] = inputs[i].max;
      bytes = op_.workspace(attributes_, largest);
    });
    return bytes;
  }

  int32_t onShapeChange(const PluginTensorDesc* inputs, int32_t input_count,
                        const PluginTensorDesc*, int32_t) noexcept override {
    return guard([&] { input_count_ = checked(inputs, input_count).count; });
  }

  int32_t enqueue(const PluginTensorDesc* descriptions, const PluginTensorDesc*,
                  const void* const* inputs, void* const* outputs, void* workspace,
                  cudaStream_t stream) noexcept override {
    return guard([&] {
      const TrtPipelineType type =
          descriptions[0].type == DataType::kHALF ? TRT_PIPELINE_FLOAT16 : TRT_PIPELINE_FLOAT32;
      const cudaError_t status = op_.enqueue(attributes_, checked(descriptions, input_count_),
                                             {type, inputs, outputs, workspace, stream});
      require(status == cudaSuccess, "the launch failed: ", cudaGetErrorString(status));
    });
  }

  IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return &collection_; }

 private:
  template <class Work>
  int32_t guard(Work work) const noexcept {
    return guarded(op_, node_.c_str(), work);
  }

  bool accepts(DataType type) const {
    return type == DataType::kFLOAT || (type == DataType::kHALF && op_.takes_half(attributes_));
  }

  void check_count(int count) const {
    const Signature& signature = op_.signature;
    require(count >= signature.min_inputs, "has ", count, " inputs, but needs ",
            signature.min_inputs);
    require(count <= signature.max_inputs, "has ", count, " inputs, but takes at most ",
            signature.max_inputs);
  }

  template <class Tensor>
  Inputs checked(const Tensor* tensors, int count) const {
    check_count(count);
    Inputs inputs{count, {}};
    for (int i = 0; i < count; ++i) inputs.shapes[i] = shape_of(tensors[i]);
    op_.check(attributes_, inputs);
    return inputs;
  }

  const Operator& op_;
  const std::string node_;
  const Attributes attributes_;
  int32_t input_count_;
  std::vector<PluginField> fields_;
  PluginFieldCollection collection_;
};

class Creator final : public IPluginCreatorV3One {
 public:
  explicit Creator(const Operator& op) : op_(op) {
    for (const AttributeSpec& spec : op.signature.attributes) {
      fields_.emplace_back(spec.name, nullptr, spec.type, spec.max_length);
    }
    collection_ = {static_cast<int32_t>(fields_.size()), fields_.data()};
  }

  IPluginV3* createPlugin(const char* name, const PluginFieldCollection* fields,
                          TensorRTPhase phase) noexcept override {
    const char* node = name ? name : "";
    IPluginV3* plugin = nullptr;
    guarded(op_, node, [&] {
      const int input_count = phase == TensorRTPhase::kRUNTIME
                                  ? Attributes({kInputCount}, fields).integer(kInputCount.name)
                                  : 0;
      plugin = new Plugin(op_, node, {op_.signature.attributes, fields}, input_count);
    });
    return plugin;
  }

  const PluginFieldCollection* getFieldNames() noexcept override { return &collection_; }
  const char* getPluginName() const noexcept override { return op_.signature.name; }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return kNamespace; }

 private:
  const Operator& op_;
  std::vector<PluginField> fields_;
  PluginFieldCollection collection_;
};

// Made when the library is loaded, so that getCreators has nothing left that could fail.
Creator creators[] = {Creator(fused_layer_norm()), Creator(fused_attention()),
                      Creator(batched_nms())};
IPluginCreatorInterface* const creator_list[] = {&creators[0], &creators[1], &creators[2]};

}  // namespace
}  // namespace trt_pipeline

#define EXPORT extern "C" __attribute__((visibility("default")))
#define QUOTE(token) #token
#define TEXT(macro) QUOTE(macro)

#ifdef TRT_MAJOR_RTX
#define HEADERS "rtx " TEXT(TRT_MAJOR_RTX) "." TEXT(TRT_MINOR_RTX)
#else
#define HEADERS "tensorrt " TEXT(NV_TENSORRT_MAJOR) "." TEXT(NV_TENSORRT_MINOR)
#endif

// Read from the file without loading it: a library from the wrong headers can crash TensorRT.
EXPORT const char trt_pipeline_headers[] = "trt-pipeline plugins built with " HEADERS;

EXPORT void setLoggerFinder(nvinfer1::ILoggerFinder* finder) {
  trt_pipeline::logger_finder = finder;
}

EXPORT nvinfer1::IPluginCreatorInterface* const* getCreators(int32_t& count) {
  count = static_cast<int32_t>(std::size(trt_pipeline::creator_list));
  return trt_pipeline::creator_list;
}

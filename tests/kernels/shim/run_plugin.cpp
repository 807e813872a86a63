// Runs one call through the IPluginV3, by the steps that TensorRT takes: build, serialise, create
// again from the bytes, attach to a context and enqueue.
#include <NvInferRuntime.h>

#include <algorithm>
#include <cstdio>
#include <list>
#include <new>

#include "call.h"

using namespace nvinfer1;

extern "C" IPluginCreatorInterface* const* getCreators(int32_t& count);
extern "C" const char* cudaGetErrorString(cudaError_t) { return "a CUDA error"; }

namespace {

size_t allocations = 0;

void expect(bool condition, const char* step) {
  if (condition) return;
  std::fprintf(stderr, "%s failed\n", step);
  std::exit(1);
}

IPluginCreatorV3One& find_creator(const std::string& name) {
  int32_t count = 0;
  IPluginCreatorInterface* const* creators = getCreators(count);
  const auto found = std::find_if(creators, creators + count, [&](auto* creator) {
    return static_cast<IPluginCreatorV3One*>(creator)->getPluginName() == name;
  });
  expect(found != creators + count, "getCreators");
  return *static_cast<IPluginCreatorV3One*>(*found);
}

// Fields with storage of their own, like those read from a plan.
class Fields {
 public:
  void add(const char* name, const void* value, PluginFieldType type, int length) {
    const Buffer& copy = values_.emplace_back(length * sizeof(int32_t), /*shift=*/1);
    std::memcpy(copy.data(), value, copy.bytes());
    fields_.emplace_back(names_.emplace_back(name).c_str(), copy.data(), type, length);
  }

  std::unique_ptr<IPluginV3> create(IPluginCreatorV3One& creator, TensorRTPhase phase) const {
    const PluginFieldCollection collection{static_cast<int32_t>(fields_.size()), fields_.data()};
    std::unique_ptr<IPluginV3> plugin(creator.createPlugin("node", &collection, phase));
    expect(plugin != nullptr, "createPlugin");
    return plugin;
  }

 private:
  std::list<std::string> names_;
  std::list<Buffer> values_;
  std::vector<PluginField> fields_;
};

IPluginV3OneRuntime& runtime(IPluginV3& plugin) {
  return *static_cast<IPluginV3OneRuntime*>(
      plugin.getCapabilityInterface(PluginCapabilityType::kRUNTIME));
}

PluginTensorDesc describe(const Tensor& tensor) {
  PluginTensorDesc description{};
  description.dims.nbDims = tensor.shape.size();
  std::copy(tensor.shape.begin(), tensor.shape.end(), description.dims.d);
  description.type = tensor.type == 'e'   ? DataType::kHALF
                     : tensor.type == 'f' ? DataType::kFLOAT
                                          : DataType::kINT32;
  description.format = TensorFormat::kLINEAR;
  return description;
}

struct Plan {
  Fields fields;
  size_t workspace;
};

// Every extent is unknown while building, and the call's shapes are the profile's largest.
Plan build(IPluginCreatorV3One& creator, const Call& call,
           const std::vector<PluginTensorDesc>& tensors) {
  Fields attributes;
  const PluginFieldCollection& names = *creator.getFieldNames();
  for (const PluginField* field = names.fields; field != names.fields + names.nbFields; ++field) {
    if (!call.lists.count(field->name)) continue;
    const std::vector<float>& reals = call.lists.at(field->name);
    const int32_t integer = field->type == PluginFieldType::kINT32 ? reals[0] : 0;
    const void* value = reals.data();
    if (field->type == PluginFieldType::kINT32) value = &integer;
    attributes.add(field->name, value, field->type, reals.size());
  }
  const std::unique_ptr<IPluginV3> plugin(
      attributes.create(creator, TensorRTPhase::kBUILD)->clone());
  auto& builder = *static_cast<IPluginV3OneBuild*>(
      plugin->getCapabilityInterface(PluginCapabilityType::kBUILD));

  const int inputs = call.inputs.size(), outputs = call.outputs.size();
  std::vector<DynamicPluginTensorDesc> ranges;
  for (const PluginTensorDesc& tensor : tensors) {
    ranges.push_back({tensor, tensor.dims, tensor.dims, tensor.dims});
    std::fill_n(ranges.back().desc.dims.d, tensor.dims.nbDims, -1);
  }
  expect(builder.getNbOutputs() == outputs, "getNbOutputs");
  for (int position = 0; position < inputs + outputs; ++position) {
    expect(builder.supportsFormatCombination(position, ranges.data(), inputs, outputs),
           "supportsFormatCombination");
  }
  expect(!builder.configurePlugin(&ranges[0], inputs, &ranges[inputs], outputs), "configurePlugin");

  Plan plan{{}, builder.getWorkspaceSize(&ranges[0], inputs, &ranges[inputs], outputs)};
  const PluginFieldCollection& stored = *runtime(*plugin).getFieldsToSerialize();
  for (int i = 0; i < stored.nbFields; ++i) {
    plan.fields.add(stored.fields[i].name, stored.fields[i].data, stored.fields[i].type,
                    stored.fields[i].length);
  }
  return plan;
}

}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

int main(int argc, char** argv) {
  const Call call(argc, argv);
  std::vector<PluginTensorDesc> tensors;
  std::vector<void*> addresses;
  for (const std::vector<Tensor>* side : {&call.inputs, &call.outputs}) {
    for (const Tensor& tensor : *side) {
      tensors.push_back(describe(tensor));
      addresses.push_back(tensor.as<void>());
    }
  }

  IPluginCreatorV3One& creator = find_creator(call.op);
  const Plan plan = build(creator, call, tensors);
  const std::unique_ptr<IPluginV3> plugin(
      runtime(*plan.fields.create(creator, TensorRTPhase::kRUNTIME)).attachToContext(nullptr));

  // No onShapeChange comes first: the plan must hold all that enqueue needs.
  const Buffer workspace(plan.workspace);
  const size_t inputs = call.inputs.size(), allocations_before = allocations;
  expect(!runtime(*plugin).enqueue(&tensors[0], &tensors[inputs], &addresses[0], &addresses[inputs],
                                   workspace.data(), nullptr),
         "enqueue");
  expect(allocations == allocations_before, "enqueueing without an allocation");
  call.save_outputs();
}

// Reading attributes from the ONNX parser or from a plan, and handing them back to be serialised.
#include <algorithm>
#include <cstring>

#include "common/operator.h"

namespace trt_pipeline {
namespace {

using nvinfer1::PluginField;
using nvinfer1::PluginFieldCollection;
using nvinfer1::PluginFieldType;

// A field inside a plan need not be aligned.
template <class T>
double read(const PluginField& field) {
  T value;
  std::memcpy(&value, field.data, sizeof value);
  return static_cast<double>(value);
}

double read(const AttributeSpec& spec, const PluginField& field) {
  const bool is_real = spec.type == PluginFieldType::kFLOAT32;
  // The ONNX parser's width for an integer varies with its version.
  const bool is_wide = !is_real && field.type == PluginFieldType::kINT64;
  require(field.length == 1 && (field.type == spec.type || is_wide), "attribute ", spec.name,
          " must be one ", is_real ? "float" : "integer");
  const double value = is_real   ? read<float>(field)
                       : is_wide ? read<int64_t>(field)
                                 : read<int32_t>(field);
  require(value >= spec.lowest && value <= spec.highest, "attribute ", spec.name, " is ", value,
          ", but must be from ", spec.lowest, " to ", spec.highest);
  return value;
}

}  // namespace

Attributes::Attributes(const std::vector<AttributeSpec>& specs,
                       const PluginFieldCollection* given) {
  const PluginField* begin = given ? given->fields : nullptr;
  const PluginField* end = given ? begin + given->nbFields : nullptr;
  for (const AttributeSpec& spec : specs) {
    const PluginField* field = std::find_if(begin, end, [&](const PluginField& candidate) {
      return candidate.name && candidate.data && std::strcmp(candidate.name, spec.name) == 0;
    });
    require(field != end, "attribute ", spec.name, " is missing");
    const double value = read(spec, *field);
    values_.push_back(spec.type == PluginFieldType::kFLOAT32
                          ? Value{spec, 0, static_cast<float>(value)}
                          : Value{spec, static_cast<int32_t>(value), 0});
  }
}

const Attributes::Value& Attributes::find(const char* name) const {
  const auto found = std::find_if(values_.begin(), values_.end(), [&](const Value& value) {
    return std::strcmp(value.spec.name, name) == 0;
  });
  require(found != values_.end(), "there is no attribute ", name);
  return *found;
}

std::vector<PluginField> Attributes::fields() const {
  std::vector<PluginField> fields;
  for (const Value& value : values_) {
    const void* data = &value.integer;
    if (value.spec.type == PluginFieldType::kFLOAT32) data = &value.real;
    fields.emplace_back(value.spec.name, data, value.spec.type, 1);
  }
  return fields;
}

}  // namespace trt_pipeline

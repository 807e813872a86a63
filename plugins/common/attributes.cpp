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
double read(const PluginField& field, int index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(field.data) + index * sizeof value, sizeof value);
  return static_cast<double>(value);
}

double read(const AttributeSpec& spec, const PluginField& field, int index) {
  const bool is_real = spec.type == PluginFieldType::kFLOAT32;
  // The ONNX parser's width for an integer varies with its version.
  const bool is_wide = !is_real && field.type == PluginFieldType::kINT64;
  const bool fits = index < field.length && field.length <= spec.max_length &&
                    (field.type == spec.type || is_wide);
  if (spec.max_length > 1)
    require(fits, "attribute ", spec.name, " must be 1 to ", spec.max_length, " floats");
  require(fits, "attribute ", spec.name, " must be one ", is_real ? "float" : "integer");
  const double value = is_real   ? read<float>(field, index)
                       : is_wide ? read<int64_t>(field, index)
                                 : read<int32_t>(field, index);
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
    require(field != end || spec.is_optional, "attribute ", spec.name, " is missing");
    Value& value = values_.emplace_back(Value{spec, field != end, 0, {}});
    for (int i = 0; value.is_given && i < std::max(field->length, 1); ++i) {
      const double number = read(spec, *field, i);
      if (spec.type == PluginFieldType::kFLOAT32) {
        value.reals.push_back(static_cast<float>(number));
      } else {
        value.integer = static_cast<int32_t>(number);
      }
    }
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
    if (!value.is_given) continue;
    if (value.spec.type == PluginFieldType::kFLOAT32) {
      fields.emplace_back(value.spec.name, value.reals.data(), value.spec.type, value.reals.size());
    } else {
      fields.emplace_back(value.spec.name, &value.integer, value.spec.type, 1);
    }
  }
  return fields;
}

}  // namespace trt_pipeline

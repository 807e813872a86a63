#include "trt_pipeline/manifest.h"

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <nlohmann/json.hpp>
#include <type_traits>
#include <utility>

#include "text.h"
#include "trt_pipeline/error.h"

namespace trt_pipeline {
namespace {

using detail::concat;
using nlohmann::json;

constexpr int kFormatVersion = 1;

struct Malformed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A JSON value that knows where it stands, so that an error can name the key. An absent key reads
// as null, and unknown keys are ignored.
struct Node {
  const json& value;
  std::string path;

  void require(bool holds, const std::string& expected) const {
    if (!holds) throw Malformed(concat(path, " should be ", expected));
  }

  Node operator[](const std::string& key) const {
    static const json kNull;
    require(value.is_object(), "an object");
    const auto found = value.find(key);
    return {found == value.end() ? kNull : *found, path.empty() ? key : path + "." + key};
  }

  template <typename Enum>
  Enum choice(std::initializer_list<const char*> names_in_order) const {
    const auto* text = value.get_ptr<const std::string*>();
    const auto found = std::find(names_in_order.begin(), names_in_order.end(), text ? *text : "");
    require(found != names_in_order.end(), "one of " + detail::join(names_in_order, ", "));
    return static_cast<Enum>(found - names_in_order.begin());
  }
};

// Every overload takes a Node, so the templates find the later ones by argument.
void read(const Node& node, std::string& text) {
  node.require(node.value.is_string(), "a string");
  text = node.value.get<std::string>();
}

void read(const Node& node, bool& flag) {
  node.require(node.value.is_boolean(), "true or false");
  flag = node.value.get<bool>();
}

void read(const Node& node, double& number) {
  node.require(node.value.is_number(), "a number");
  number = node.value.get<double>();
}

template <typename T, typename = std::enable_if_t<std::is_integral_v<T>>>
void read(const Node& node, T& number) {
  const double value = node.value.is_number_integer() ? node.value.get<double>() : -2;
  node.require(value >= (std::is_signed_v<T> ? -1 : 0) &&
                   value < static_cast<double>(std::numeric_limits<T>::max()),
               "a whole number within range");
  number = node.value.get<T>();
}

template <typename T>
void read(const Node& node, std::optional<T>& maybe) {
  if (!node.value.is_null()) read(node, maybe.emplace());
}

template <typename T>
void read(const Node& node, std::vector<T>& items) {
  node.require(node.value.is_array(), "a list");
  for (const json& item : node.value) {
    const Node child{item, concat(node.path, ".", items.size())};
    read(child, items.emplace_back());
  }
}

template <typename T>
void read(const Node& node, std::map<std::string, T>& items) {
  node.require(node.value.is_object(), "an object");
  for (const auto& item : node.value.items()) read(node[item.key()], items[item.key()]);
}

template <typename T>
void read_if_present(const Node& node, T& value) {
  if (!node.value.is_null()) read(node, value);
}

void read(const Node& node, TensorSpec& spec) {
  std::string dtype;
  read(node["name"], spec.name);
  read(node["dtype"], dtype);
  read(node["shape"], spec.shape);
  spec.dtype = parse_dtype(dtype);
}

void read(const Node& node, ShapeRange& range) {
  read(node["min"], range.min);
  read(node["opt"], range.opt);
  read(node["max"], range.max);
  bool ordered = range.min.size() == range.opt.size() && range.opt.size() == range.max.size();
  for (std::size_t axis = 0; ordered && axis < range.min.size(); ++axis) {
    ordered = 0 <= range.min[axis] && range.min[axis] <= range.opt[axis] &&
              range.opt[axis] <= range.max[axis];
  }
  node.require(ordered, "three shapes with min <= opt <= max");
}

void read(const Node& node, PluginLibrary& library) {
  read(node["path"], library.path);
  read(node["sha256"], library.sha256);
  read(node["embedded"], library.embedded);
}

void read(const Node& node, EngineInfo& engine) {
  read(node["sha256"], engine.sha256);
  engine.backend = node["backend"].choice<Backend>({"tensorrt", "rtx"});
  read(node["tensorrt_version"], engine.tensorrt_version);
  read(node["gpus"], engine.gpus);
  read(node["built_on"], engine.built_on);
  engine.hardware_compatibility = node["hardware_compatibility"].choice<HardwareCompatibility>(
      {"none", "same_compute_capability", "ampere_plus"});
  read(node["inputs"], engine.inputs);
  read(node["outputs"], engine.outputs);
  read(node["profiles"], engine.profiles);
  read(node["plugins"], engine.plugins);
  read_if_present(node["standard_plugins"], engine.standard_plugins);
  read_if_present(node["excluded_gpus"], engine.excluded_gpus);
  read_if_present(node["aliases"], engine.aliases);

  const auto bounds_every_input = [&](const Profile& profile) {
    return std::all_of(engine.inputs.begin(), engine.inputs.end(), [&](const TensorSpec& input) {
      const auto range = profile.find(input.name);
      return range != profile.end() && range->second.min.size() == input.shape.size();
    });
  };
  const auto& profiles = engine.profiles;
  node["profiles"].require(
      !profiles.empty() && std::all_of(profiles.begin(), profiles.end(), bounds_every_input),
      "ranges for every axis of every input");
}

void read(const Node& node, Preprocessing& steps) {
  steps.layout = node["layout"].choice<Preprocessing::Layout>({"nchw", "nhwc"});
  steps.resize =
      node["resize"].choice<Preprocessing::Resize>({"letterbox", "stretch", "crop", "line"});
  read(node["pad_value"], steps.pad_value);
  steps.channel_order =
      node["channel_order"].choice<Preprocessing::ChannelOrder>({"rgb", "bgr", "grey"});
  read(node["scale"], steps.scale);
  read(node["mean"], steps.mean);
  read(node["std"], steps.std);
  read_if_present(node["interpolation"], steps.interpolation);
  read_if_present(node["antialias"], steps.antialias);
  read_if_present(node["crop_fraction"], steps.crop_fraction);
  read_if_present(node["crop_rounding"], steps.crop_rounding);
  read_if_present(node["anchor"], steps.anchor);
  read_if_present(node["pad_normalised"], steps.pad_normalised);
  read_if_present(node["processor"], steps.processor);
}

void read(const Node& node, Tokenization& text) {
  read(node["tokenizer"], text.tokenizer);
  read(node["inputs"], text.inputs);
  read(node["max_length"], text.max_length);
  read_if_present(node["pad_id"], text.pad_id);
  read(node["end_id"], text.end_id);
  read_if_present(node["padding_side"], text.padding_side);
  read_if_present(node["lowercase"], text.lowercase);
}

void read(const Node& node, Tolerance& tolerance) {
  read(node["relative"], tolerance.relative);
  read(node["absolute"], tolerance.absolute);
  read(node["cosine"], tolerance.cosine);
  read(node["top_k"], tolerance.top_k);
  read_if_present(node["agreement"], tolerance.agreement);
  read(node["column"], tolerance.column);
  read(node["top_class"], tolerance.top_class);
  read(node["each_class"], tolerance.each_class);
  read(node["tie"], tolerance.tie);
}

void read(const Node& node, Meaning& meaning) {
  read(node["kind"], meaning.kind);
  read(node["batch_axis"], meaning.batch_axis);
  read_if_present(node["because"], meaning.because);
  if (const Node settings = node["settings"]; !settings.value.is_null()) {
    read_if_present(settings["vocabulary"], meaning.vocabulary);
    meaning.settings = settings.value.dump();
  }
}

void read(const Node& node, OutputKind& found) {
  read(node["kind"], found.kind);
  if (found.kind == "tensor") read_if_present(node["suspected"], found.kind);
  read(node["column_axis"], found.column_axis);
  read_if_present(node["columns"], found.columns);
  read_if_present(node["column_scales"], found.column_scales);
  const Node settings = node["settings"];
  if (found.kind == "classes") read(settings["lead"], found.lead);
  if (found.kind == "picture") read_if_present(settings["channel_axis"], found.channel_axis);
  if (found.kind == "score") read(settings["spread"], found.spread);
  if (found.kind == "transcript") {
    read(settings["lead"], found.lead);
    read(settings["blank"], found.blank);
    read(settings["time_axis"], found.time_axis);
  }
  if (found.kind == "label_map" || found.kind == "tokens" || found.kind == "next_token") {
    read_if_present(settings["lead"], found.lead);
    read(settings["class_axis"], found.class_axis);
  }
  if (found.kind != "raw_head") return;
  read(settings["classes"], found.classes);
  read(settings["channel_axis"], found.channel_axis);
  read(settings["objectness"], found.objectness);
  read(settings["box_format"], found.box_format);
}

void read(const Node& node, DetectionOutputs& outputs) {
  outputs.layout = node["layout"].choice<DetectionOutputs::Layout>({"padded", "flat"});
  read(node["counts"], outputs.counts);
  read(node["boxes"], outputs.boxes);
  read(node["scores"], outputs.scores);
  read(node["classes"], outputs.classes);
  read(node["score_threshold"], outputs.score_threshold);
  read(node["iou_threshold"], outputs.iou_threshold);
  read(node["max_detections"], outputs.max_detections);
  read_if_present(node["extras"], outputs.extras);
  read_if_present(node["mask_region"], outputs.mask_region);
  read_if_present(node["min_side"], outputs.min_side);
  read_if_present(node["y_first"], outputs.y_first);
  read_if_present(node["normalised"], outputs.normalised);
}

void read(const Node& node, Criteria& criteria) {
  read(node["default"], criteria.fallback);
  read_if_present(node["outputs"], criteria.outputs);
  read(node["detections"], criteria.detections);
  const Node tolerance = node["detection_tolerance"];
  read(tolerance["iou"], criteria.detection_tolerance.iou);
  read(tolerance["score"], criteria.detection_tolerance.score);
  read(tolerance["unmatched"], criteria.detection_tolerance.unmatched);
  read(tolerance["shift"], criteria.detection_tolerance.shift);
  read_if_present(node["kinds"], criteria.kinds);
}

void read(const Node& node, GoldenCase& golden) {
  read(node["name"], golden.name);
  read(node["profile"], golden.profile);
  read(node["inputs"], golden.inputs);
  read(node["outputs"], golden.outputs);
  read(node["candidates"], golden.candidates);
  read_if_present(node["context"], golden.context);
}

void read(const Node& node, StageRecord& stage) {
  stage.status = node["status"].choice<StageRecord::Status>({"passed", "failed", "not_run"});
  read_if_present(node["reason"], stage.reason);
}

void require_known_format(const json& root, const std::string& name) {
  const auto version = root.find("format_version");
  if (version == root.end() || !version->is_number_integer()) {
    throw InputError(name +
                     " is not the manifest of a trt-pipeline bundle: it has no format_version.");
  }
  if (*version != kFormatVersion) {
    throw InputError(concat(name, " has format version ", version->get<std::int64_t>(),
                            ", and this library reads version ", kFormatVersion,
                            ". Upgrade the library."));
  }
}

void require_servable(Manifest& manifest, bool has_engine, const std::string& name) {
  for (const auto& [stage, record] : manifest.stages) {
    // A benchmark says nothing about whether the outputs are right.
    if (record.status == StageRecord::Status::kFailed && stage != "bench") {
      throw CheckFailed(
          concat(name, " says that the ", stage,
                 " stage failed, so the bundle should not be served: ", record.reason));
    }
  }
  if (!has_engine) {
    throw InputError(concat(name, " has no engine (", manifest.stages["build"].reason,
                            "). Run its recipe through the build stage."));
  }
}

// A bundle from before signatures says what its outputs are among its criteria.
void read_signature(const Node& node, Manifest& manifest) {
  if (node.value.is_null()) return;
  read(node["inputs"], manifest.signature.inputs);
  read(node["outputs"], manifest.signature.outputs);
  manifest.criteria.kinds.clear();
  manifest.criteria.detections.reset();
  read(node["outputs"], manifest.criteria.kinds);
  read(node["detections"], manifest.criteria.detections);
}

void read_states(const Node& signature, Manifest& manifest) {
  EngineInfo& engine = manifest.engine;
  for (const TensorSpec& spec : engine.inputs) {
    const auto found = manifest.signature.inputs.find(spec.name);
    if (found == manifest.signature.inputs.end()) continue;
    const std::optional<std::size_t> batch_axis = found->second.batch_axis;
    if (batch_axis) engine.batch_axes.emplace(spec.name, *batch_axis);
    if (found->second.kind != "state") continue;
    const Node node = signature["inputs"][spec.name];
    StatePair& pair = engine.states.emplace_back(StatePair{spec.name, {}, batch_axis, {}});
    read(node["settings"]["output"], pair.output);
    read(node["grows_along"], pair.grows_along);
  }
}

Manifest read_manifest(const Node& root, const std::string& name) {
  Manifest manifest{};
  read(root["name"], manifest.name);
  read(root["stages"], manifest.stages);
  require_servable(manifest, !root["engine"].value.is_null(), name);
  read(root["files"], manifest.files);
  try {
    read(root["engine"], manifest.engine);
  } catch (const InputError& error) {
    throw InputError(concat(name, ": ", error.what(), " Cast them in the model."));
  }
  read(root["check"]["criteria"], manifest.criteria);
  read_signature(root["signature"], manifest);
  read_states(root["signature"], manifest);
  read_if_present(root["golden"], manifest.golden);
  read_if_present(root["preprocessing"], manifest.preprocessing);
  read(root["tokenization"], manifest.tokenization);
  read_if_present(root["package"], manifest.package);
  read_if_present(root["class_names"], manifest.class_names);
  if (const Node precision = root["precision"]; !precision.value.is_null()) {
    read_if_present(precision["timing_only"], manifest.timing_only);
  }
  return manifest;
}

}  // namespace

Manifest parse_manifest(std::string_view text, const std::string& name) {
  const auto damaged = [&](const std::string& how) {
    return InputError(concat(name, " is damaged (", how, "). ", detail::kRestore));
  };
  try {
    const json root = json::parse(text);
    require_known_format(root, name);
    return read_manifest({root, ""}, name);
  } catch (const json::parse_error& error) {
    throw damaged(concat("it is not JSON from byte ", error.byte, " on"));
  } catch (const json::exception& error) {
    throw damaged(error.what());
  } catch (const Malformed& error) {
    throw damaged(error.what());
  }
}

}  // namespace trt_pipeline

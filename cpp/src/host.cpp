// trt_pipeline/bundle/compatibility.py gives the same reasons, word for word.
#include "trt_pipeline/host.h"

#include <algorithm>

#include "text.h"

namespace trt_pipeline {
namespace {

using detail::concat;

constexpr int kAmpere = 80;
constexpr char kRebuild[] = "Run \"trt-pipeline rebuild\" on this host";

std::string describe(Backend backend, const std::string& version) {
  return (backend == Backend::kRtx ? "TensorRT-RTX " : "TensorRT ") + version;
}

// TensorRT 10.3 tells Python only three parts, so a fourth counts only if both sides have one.
bool same_version(const std::string& first, const std::string& second) {
  const auto extends = [](const std::string& full, const std::string& brief) {
    return std::count(brief.begin(), brief.end(), '.') == 2 && full.rfind(brief + ".", 0) == 0;
  };
  return first == second || extends(first, second) || extends(second, first);
}

}  // namespace

std::optional<std::string> incompatibility(const EngineInfo& engine, const Runtime& runtime) {
  if (engine.backend == runtime.backend && same_version(engine.tensorrt_version, runtime.version))
    return {};
  return concat("the plan was built by ", describe(engine.backend, engine.tensorrt_version),
                ", and this host has ", describe(runtime.backend, runtime.version), ". ", kRebuild,
                ", or install that version.");
}

std::optional<std::string> incompatibility(const EngineInfo& engine, const Gpu& gpu) {
  const std::string architecture = concat("sm_", gpu.compute_capability);
  const std::string found = concat("this host's ", gpu.name, " is ", architecture);
  if (engine.hardware_compatibility == HardwareCompatibility::kAmperePlus) {
    if (gpu.compute_capability >= kAmpere) return {};
    return concat("the plan was built for sm_", kAmpere, " and later, and ", found, ". ", kRebuild,
                  ".");
  }
  if (const auto found_type = engine.excluded_gpus.find(architecture);
      found_type != engine.excluded_gpus.end()) {
    return concat("the plan uses ", found_type->second, ", and ", found,
                  ", which lacks it. Run the recipe again with another precision.");
  }
  if (std::find(engine.gpus.begin(), engine.gpus.end(), architecture) == engine.gpus.end()) {
    const char* how =
        engine.backend == Backend::kRtx ? ", with this GPU in build.gpus if that is set" : "";
    return concat("the plan was built for ", detail::join(engine.gpus, ", "), ", and ", found, ". ",
                  kRebuild, how, ".");
  }
  // TensorRT would load it, with only a warning that this is unsupported and can deadlock.
  if (engine.hardware_compatibility == HardwareCompatibility::kNone &&
      engine.built_on.value_or(gpu.name) != gpu.name) {
    return concat("the plan was built for ", *engine.built_on, " alone, and this host has ",
                  gpu.name, ". ", kRebuild,
                  ", or build with hardware_compatibility: same_compute_capability.");
  }
  return {};
}

}  // namespace trt_pipeline

// Whether a plan can run on a host.
#pragma once

#include <optional>
#include <string>

#include "trt_pipeline/manifest.h"

namespace trt_pipeline {

struct Runtime {
  Backend backend;
  std::string version;  // all four parts
};

struct Gpu {
  std::string name;
  int compute_capability;  // 89 for sm_89
};

// One sentence on why the plan cannot run there and one on what to do, or nothing if it can.
std::optional<std::string> incompatibility(const EngineInfo& engine, const Runtime& runtime);
std::optional<std::string> incompatibility(const EngineInfo& engine, const Gpu& gpu);

}  // namespace trt_pipeline

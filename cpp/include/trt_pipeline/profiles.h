// Whether an engine takes a request's shapes.
#pragma once

#include "trt_pipeline/manifest.h"

namespace trt_pipeline {

// The profile that takes `shapes` and whose optimal shapes are nearest to them.
// Throws InputError, with the input and the axis, if no profile takes them.
int select_profile(const EngineInfo& engine, const Shapes& shapes);
// Likewise for one profile.
void require_fit(const EngineInfo& engine, int profile, const Shapes& shapes);

}  // namespace trt_pipeline

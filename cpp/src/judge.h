// The C++ counterparts of trt_pipeline/oracle/metrics.py and detections.py. Each function returns
// what is wrong, or an empty string.
#pragma once

#include <string>

#include "trt_pipeline/golden.h"

namespace trt_pipeline::detail {

std::string compare_arrays(const Array& expected, const Array& actual, const Tolerance& tolerance);

std::string compare_detections(const Golden& expected, const Tensors& actual,
                               const DetectionOutputs& layout, const DetectionTolerance& tolerance);

}  // namespace trt_pipeline::detail

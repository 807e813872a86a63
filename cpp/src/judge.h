// The C++ counterpart of trt_pipeline/tasks/, which says why each measure is as it is.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "trt_pipeline/detections.h"
#include "trt_pipeline/golden.h"

namespace trt_pipeline::detail {

struct Measure {
  // An error is 0 when all is well, and a similarity 1.
  enum class Sense { kError, kSimilarity };

  std::string label;
  double value;
  std::optional<double> limit;
  Sense sense = Sense::kError;
};

// One output, or one set of detections, on one batch.
struct Measured {
  std::string output;
  // A failure that needs no measure to show it.
  std::string problem;
  std::vector<Measure> measures{};
};

Measured measure_tensor(const std::string& name, const Array& expected, const Array& actual,
                        const Tolerance& tolerance, const OutputKind& kind);

Measured measure_detections(const Golden& expected, const Tensors& actual,
                            const DetectionOutputs& layout, const DetectionTolerance& tolerance);

// What only one kind of output has. The arrays are floats of one shape, and not empty.
double worst_column_error(const Array& expected, const Array& actual, const OutputKind& kind);
double top_classes_kept(const Array& expected, const Array& actual, double relative, double lead);
std::vector<Measure> measure_raw_head(const Array& expected, const Array& actual,
                                      const OutputKind& kind, std::optional<double> relative);

// Detections that both sides have.
using Pairs = std::vector<std::pair<Detection, Detection>>;
std::vector<Measure> measure_extras(const Pairs& pairs, const DetectionTolerance& tolerance);

// How much two boxes with angles overlap, as rotated NMS measures it.
double prob_iou(const Detection& first, const Detection& second);

using Box = std::array<float, 4>;
// How far a box has moved, as a share of its width or height.
double box_shift(const Box& expected, const Box& actual);
double median(std::vector<double> values);

// Masks are filled with this or less.
inline constexpr double kFill = -1e4;

// By the time this is used, infinities are known to agree.
inline double finite(double value) { return std::isinf(value) ? 0 : value; }

inline double shift_limit(const DetectionTolerance& tolerance) {
  return tolerance.shift.value_or((1 - tolerance.iou) / 10);
}

}  // namespace trt_pipeline::detail

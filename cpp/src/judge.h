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
  // What to say if it misses the limit, where the figures alone would not be clear.
  std::string complaint{};
};

// One output, or one set of detections, on one batch.
struct Measured {
  std::string output;
  // A failure that needs no measure to show it.
  std::string problem;
  std::vector<Measure> measures{};
};

// `mask` marks the real tokens of an output that has padding, and is otherwise null.
Measured measure_tensor(const std::string& name, const Array& expected, const Array& actual,
                        const Tolerance& tolerance, const OutputKind& kind, const Array* mask);

Measured measure_detections(const Golden& expected, const Tensors& actual,
                            const DetectionOutputs& layout, const DetectionTolerance& tolerance);

// A flag for each element of an output.
using Flags = std::vector<bool>;

// One sample's or position's class by the reference.
struct Answer {
  double label;
  bool lost;           // as the share of all answers counts it
  bool lost_to_class;  // as its own class counts it, which excuses only closer ties
};

// The top class of each `real` vector of `width` scores, which lie `stride` elements apart.
std::vector<Answer> top_classes(const Array& expected, const Array& actual, const Flags& real,
                                std::size_t width, std::size_t stride, double relative,
                                double lead);
// Each sample has `positions` answers, and `share` of all answers must be kept.
Measure worst_class(const std::vector<Answer>& answers, std::size_t positions, double share,
                    const Tolerance& limits);

// What only one kind of output has. The arrays are floats of one shape, and not empty.
double worst_column_error(const Array& expected, const Array& actual, const OutputKind& kind);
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

inline constexpr char kWorstClass[] = "share that the worst class keeps";

// Masks are filled with this or less.
inline constexpr double kFill = -1e4;

// By the time this is used, infinities are known to agree.
inline double finite(double value) { return std::isinf(value) ? 0 : value; }

inline double shift_limit(const DetectionTolerance& tolerance) {
  return tolerance.shift.value_or((1 - tolerance.iou) / 10);
}

}  // namespace trt_pipeline::detail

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

// What `Golden` has beside one output. Each may be null.
struct Beside {
  const Array *real_tokens, *margins, *queries;
};

Measured measure_tensor(const std::string& name, const Array& expected, const Array& actual,
                        const Tolerance& tolerance, const OutputKind& kind, const Beside& beside);

Measured measure_detections(const Golden& expected, const Tensors& actual,
                            const DetectionOutputs& layout, const DetectionTolerance& tolerance);

// A flag for each element of an output.
using Flags = std::vector<bool>;

// One sample's or position's class by the reference.
struct Answer {
  double label;
  bool lost;              // as the share of all answers counts it
  bool lost_to_class;     // as its own class counts it, which excuses only closer ties
  std::size_t given = 0;  // the class that the scores under test pick
};

// The top class of each `real` vector of `width` scores, which lie `stride` elements apart.
std::vector<Answer> top_classes(const Array& expected, const Array& actual, const Flags& real,
                                std::size_t width, std::size_t stride, double tie, double lead);
// Each sample has `positions` answers, and `share` of all answers must be kept.
Measure worst_class(const std::vector<Answer>& answers, std::size_t positions, double share,
                    const Tolerance& limits);

// What only one kind of output has. The arrays are floats of one shape, and not empty.
double worst_column_error(const Array& expected, const Array& actual, const OutputKind& kind);
std::vector<Measure> measure_raw_head(const Array& expected, const Array& actual,
                                      const OutputKind& kind, std::optional<double> relative);
double worst_patch_error(const Array& expected, const Array& actual, const OutputKind& kind);
double share_in_order(const Array& expected, const Array& actual, const Array& queries, double tie);
double share_of_text_kept(const Array& expected, const Array& actual, const OutputKind& kind,
                          double tie);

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

inline std::size_t extent(const Array& array, std::size_t axis) {
  return static_cast<std::size_t>(array.shape()[axis]);
}

inline double near_tie(const Tolerance& limits) {
  return limits.tie.value_or(std::min(limits.relative > 0.0 ? *limits.relative : 1e-2, 5e-2));
}

inline double shift_limit(const DetectionTolerance& tolerance) {
  return tolerance.shift.value_or((1 - tolerance.iou) / 10);
}

}  // namespace trt_pipeline::detail

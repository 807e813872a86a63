// Comparing detections as sets. The arithmetic is float, as it is in the Python judge.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "assignment.h"
#include "judge.h"
#include "text.h"

namespace trt_pipeline::detail {
namespace {

using Layout = DetectionOutputs::Layout;

struct Detection {
  std::array<float, 4> box;
  float score, label;
};

using Image = std::vector<Detection>;
// By batch slot. Flat outputs do not show images without detections.
using Images = std::map<std::size_t, Image>;

float element(const Array& array, std::size_t index) { return static_cast<float>(array.at(index)); }

std::array<float, 4> box_at(const Array& array, std::size_t first) {
  return {element(array, first), element(array, first + 1), element(array, first + 2),
          element(array, first + 3)};
}

bool all_finite(const Array& array) {
  for (std::size_t index = 0, size = array.size(); index < size; ++index) {
    if (!std::isfinite(element(array, index))) return false;
  }
  return true;
}

// Fills `images`, unless the outputs break their contract. `padding` is the class of the first
// unused row seen: a model that counts classes from 1 pads them with 1.
std::string split_by_image(const Tensors& outputs, const DetectionOutputs& layout, Images& images,
                           std::optional<float>& padding) {
  const Array &counts = outputs.at(layout.counts), &boxes = outputs.at(layout.boxes),
              &scores = outputs.at(layout.scores), &classes = outputs.at(layout.classes);
  const bool flat = layout.layout == Layout::kFlat;
  const std::size_t entries = counts.size(), rows = entries ? scores.size() / entries : 0;
  const double most = flat ? std::numeric_limits<int>::max() : static_cast<double>(rows);
  for (std::size_t entry = 0; entry < entries; ++entry) {
    const double value = counts.at(entry);
    if (value < 0 || value > most) return in_quotes(layout.counts) + " is out of range";
  }
  for (std::size_t entry = 0; entry < entries; ++entry) {
    const auto count = static_cast<std::size_t>(counts.at(entry));
    Image& image = images[flat ? count : entry];
    for (std::size_t row = 0; row < rows; ++row) {
      const std::size_t at = entry * rows + row;
      const Detection found{box_at(boxes, 4 * at), element(scores, at), element(classes, at)};
      if (flat || row < count) {
        image.push_back(found);
        continue;
      }
      if (!padding) padding = found.label;
      if (found.box != std::array<float, 4>{} || found.score != 0 || found.label != *padding) {
        return "rows past the count are not zero";
      }
    }
  }
  return {};
}

std::string malformed(const Tensors& expected, const Tensors& actual,
                      const DetectionOutputs& layout) {
  for (const std::string& name : {layout.counts, layout.boxes, layout.scores, layout.classes}) {
    const Array &wanted = expected.at(name), &got = actual.at(name);
    if (!all_finite(wanted) || !all_finite(got)) {
      return in_quotes(name) + " has values that are not finite";
    }
    Shape shape = wanted.shape();
    if (layout.layout == Layout::kFlat && !shape.empty()) {
      shape[0] = static_cast<std::int64_t>(actual.at(layout.counts).size());
    }
    if (shape != got.shape()) {
      return concat(in_quotes(name), " has shape ", to_string(got.shape()), ", not ",
                    to_string(shape));
    }
  }
  return {};
}

// One image's rows of [B,M,6]: corners, score and class. Unused rows have class -1.
Image unpack_candidates(const std::optional<Array>& packed, std::size_t slot) {
  Image seen;
  if (!packed || packed->shape().size() != 3) return seen;
  if (slot >= static_cast<std::size_t>(packed->shape()[0])) return seen;
  const auto rows = static_cast<std::size_t>(packed->shape()[1]);
  for (std::size_t at = 6 * slot * rows; at < 6 * (slot + 1) * rows; at += 6) {
    const Detection row{box_at(*packed, at), element(*packed, at + 4), element(*packed, at + 5)};
    if (row.label >= 0) seen.push_back(row);
  }
  return seen;
}

// Boxes without area overlap nothing.
float iou(const Detection& first, const Detection& second) {
  float shared = 1, first_area = 1, second_area = 1;
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const auto [low_a, high_a] = std::minmax(first.box[axis], first.box[axis + 2]);
    const auto [low_b, high_b] = std::minmax(second.box[axis], second.box[axis + 2]);
    shared *= std::max(std::min(high_a, high_b) - std::max(low_a, low_b), 0.0f);
    first_area *= high_a - low_a;
    second_area *= high_b - low_b;
  }
  return shared > 0 ? shared / (first_area + second_area - shared) : 0;
}

// IoU, except that boxes without area can still be identical.
float closeness(const Detection& first, const Detection& second) {
  const auto close = [](float a, float b) {
    return std::abs(a - b) <= 1e-6f + 1e-5f * std::abs(b);
  };
  const bool identical = std::equal(first.box.begin(), first.box.end(), second.box.begin(), close);
  return identical ? 1 : iou(first, second);
}

std::string describe(const Detection& detection) {
  return concat("class ", detection.label, " with score ", detection.score, " at (",
                join(detection.box, ", "), ")");
}

struct Matcher {
  const DetectionOutputs& layout;
  const DetectionTolerance& tolerance;

  bool rivals(const Detection& first, const Detection& second) const {
    return first.label == second.label &&
           std::abs(first.score - second.score) <= static_cast<float>(tolerance.score);
  }

  bool alike(const Detection& first, const Detection& second) const {
    return rivals(first, second) && closeness(first, second) >= static_cast<float>(tolerance.iou);
  }

  // The boxes that `wanted` suppressed by so little that rounding may let one win instead.
  Image near_winners(const Detection& wanted, const Image& seen) const {
    Image near{wanted};
    std::copy_if(seen.begin(), seen.end(), std::back_inserter(near), [&](const Detection& other) {
      return rivals(wanted, other) && iou(wanted, other) > static_cast<float>(layout.iou_threshold);
    });
    return near;
  }

  // Which of `detections` score so high that `other` must show them too: clear of the threshold or,
  // if `other` is full, of its last row.
  std::vector<bool> needing_partners(const Image& detections, const Image& other) const {
    const bool full = !other.empty() && other.size() >= layout.max_detections;
    const double cutoff =
        full ? other.back().score
             : layout.score_threshold.value_or(-std::numeric_limits<double>::infinity());
    std::vector<bool> needing;
    for (const Detection& detection : detections) {
      needing.push_back(detection.score > static_cast<float>(cutoff + tolerance.score));
    }
    return needing;
  }

  std::vector<std::string> unmatched(const Image& wanted, const Image& got,
                                     const Image& seen) const {
    std::vector<bool> lost = needing_partners(wanted, got), gained = needing_partners(got, wanted);
    const std::size_t size = std::max(wanted.size(), got.size());
    std::vector<std::vector<double>> worth(size, std::vector<double>(size));
    for (std::size_t row = 0; row < wanted.size(); ++row) {
      const Image acceptable = near_winners(wanted[row], seen);
      for (std::size_t column = 0; column < got.size(); ++column) {
        const auto matches = [&](const Detection& one) { return alike(one, got[column]); };
        if (std::any_of(acceptable.begin(), acceptable.end(), matches)) {
          // The area of a vast box overflows, and `assign` cannot take NaN.
          const double overlap = std::fmax(closeness(wanted[row], got[column]), 0);
          worth[row][column] = 2 * (1 + lost[row] + gained[column]) + std::min(overlap, 1.0);
        }
      }
    }
    const std::vector<std::size_t> rows = assign(worth);
    for (std::size_t column = 0; column < size; ++column) {
      if (worth[rows[column]][column] > 0) lost[rows[column]] = gained[column] = false;
    }
    std::vector<std::string> problems;
    for (std::size_t row = 0; row < wanted.size(); ++row) {
      if (lost[row]) problems.push_back("lost " + describe(wanted[row]));
    }
    for (std::size_t column = 0; column < got.size(); ++column) {
      if (gained[column]) problems.push_back("gained " + describe(got[column]));
    }
    return problems;
  }
};

}  // namespace

std::string compare_detections(const Golden& expected, const Tensors& actual,
                               const DetectionOutputs& layout,
                               const DetectionTolerance& tolerance) {
  Images wanted, got;
  std::optional<float> padding;
  std::string problem = malformed(expected.outputs, actual, layout);
  if (problem.empty()) problem = split_by_image(actual, layout, got, padding);
  if (problem.empty()) problem = split_by_image(expected.outputs, layout, wanted, padding);
  if (!problem.empty()) return problem;
  for (const auto& [slot, image] : got) {
    const auto better = [](const Detection& a, const Detection& b) { return a.score > b.score; };
    if (!std::is_sorted(image.begin(), image.end(), better)) {
      return "scores are not in descending order";
    }
    wanted.try_emplace(slot);
  }

  std::vector<std::string> problems;
  double total = 0;
  for (const auto& [slot, image] : wanted) {
    const Image seen = unpack_candidates(expected.candidates, slot);
    for (const std::string& each : Matcher{layout, tolerance}.unmatched(image, got[slot], seen)) {
      problems.push_back(concat("image ", slot, " ", each));
    }
    total += static_cast<double>(image.size());
  }
  const std::size_t count = problems.size();
  if (static_cast<double>(count) <= tolerance.unmatched * total) return {};
  problems.resize(std::min<std::size_t>(count, 2));
  return join(problems, "; ") +
         (count > 2 ? concat(", and ", count - 2, " more have no partner") : "");
}

}  // namespace trt_pipeline::detail

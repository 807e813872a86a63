// Comparing detections as sets. The arithmetic is float, as it is in the Python judge.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "assignment.h"
#include "images.h"
#include "judge.h"
#include "text.h"

namespace trt_pipeline::detail {
namespace {

bool all_finite(const Array& array) {
  for (std::size_t index = 0, size = array.size(); index < size; ++index) {
    if (!std::isfinite(static_cast<float>(array.at(index)))) return false;
  }
  return true;
}

std::string malformed(const Tensors& expected, const Tensors& actual,
                      const DetectionOutputs& layout) {
  for (const std::string& name : output_names(layout)) {
    const Array &wanted = expected.at(name), &got = actual.at(name);
    if (!all_finite(wanted) || !all_finite(got)) {
      return in_quotes(name) + " has values that are not finite";
    }
    Shape shape = wanted.shape();
    if (layout.layout == DetectionOutputs::Layout::kFlat && !shape.empty()) {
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
std::optional<Image> unpack_candidates(const std::optional<Array>& packed, std::size_t slot) {
  if (!packed || packed->shape().size() != 3 || packed->shape()[2] != 6) return {};
  if (slot >= static_cast<std::size_t>(packed->shape()[0])) return {};
  Image seen;
  const auto rows = static_cast<std::size_t>(packed->shape()[1]);
  for (std::size_t at = 6 * slot * rows; at < 6 * (slot + 1) * rows; at += 6) {
    const double label = packed->at(at + 5);
    if (!(label >= 0 && label <= std::numeric_limits<int>::max())) continue;
    const auto score = static_cast<float>(packed->at(at + 4));
    seen.push_back({box_at(*packed, at), score, static_cast<int>(label)});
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

// Rounding moves an edge in proportion to the whole box, which can exceed a thin one's thickness.
Detection thickened(const Detection& found) {
  constexpr float kThinnest = 5;
  const Box& box = found.box;
  const float x = (box[0] + box[2]) / 2, y = (box[1] + box[3]) / 2;
  const float width = std::abs(box[2] - box[0]), height = std::abs(box[3] - box[1]);
  const float least = std::max(width, height) / kThinnest;
  const float across = std::max(width, least) / 2, down = std::max(height, least) / 2;
  return {{x - across, y - down, x + across, y + down}, found.score, found.label};
}

// IoU, except that slivers are thickened first and that boxes without area can still be identical.
float closeness(const Detection& first, const Detection& second) {
  const auto close = [](float a, float b) {
    return std::abs(a - b) <= 1e-6f + 1e-5f * std::abs(b);
  };
  const bool identical = std::equal(first.box.begin(), first.box.end(), second.box.begin(), close);
  return identical ? 1 : iou(thickened(first), thickened(second));
}

// By the measure that NMS uses, which is 0 between classes.
double nms_overlap(const Detection& first, const Detection& second) {
  if (first.label != second.label) return 0;
  return first.angle && second.angle ? prob_iou(first, second) : iou(first, second);
}

bool is_among(const Detection& found, const Image& kept) {
  return std::any_of(kept.begin(), kept.end(), [&](const Detection& one) {
    return one.box == found.box && one.label == found.label;
  });
}

Image grown(Image image, double min_side) {
  if (!min_side) return image;
  for (Detection& found : image) {
    for (std::size_t axis = 0; axis < 2; ++axis) {
      const float side = found.box[axis + 2] - found.box[axis];
      const float spare = std::max(static_cast<float>(min_side) - side, 0.0f) / 2;
      found.box[axis] -= spare;
      found.box[axis + 2] += spare;
    }
  }
  return image;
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

  // Whether `other` is the box of `found` in a class that nearly ties, and that `kept` lacks.
  bool other_class(const Detection& found, const Detection& other, const Image& kept) const {
    return found.box == other.box && !is_among(other, kept) &&
           std::abs(found.score - other.score) <= static_cast<float>(tolerance.score);
  }

  // The boxes that `wanted`, one of `kept`, beat by so little that rounding may let one win.
  Image near_winners(const Detection& wanted, const Image& kept, const Image& seen) const {
    Image near{{wanted.box, wanted.score, wanted.label}};
    std::copy_if(seen.begin(), seen.end(), std::back_inserter(near), [&](const Detection& other) {
      return other_class(wanted, other, kept) ||
             (rivals(wanted, other) &&
              iou(wanted, other) > static_cast<float>(layout.iou_threshold));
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

  // Whether the reference suppressed this box, in any of its classes.
  bool was_beaten(const Detection& candidate, const Image& wanted, const Image& seen) const {
    // A rotated box may be suppressed by one that did not survive either.
    if (layout.extras.count("angles")) return true;
    return std::any_of(seen.begin(), seen.end(), [&](const Detection& other) {
      const auto beats = [&](const Detection& kept) { return may_suppress(kept, other); };
      return other.box == candidate.box && !is_among(other, wanted) &&
             std::any_of(wanted.begin(), wanted.end(), beats);
    });
  }

  // An IoU at the threshold may spare a box that the reference suppressed.
  bool may_survive(const Detection& gained, const Image& kept, const Image& wanted,
                   const std::optional<Image>& seen) const {
    const double margin = 2 * shift_limit(tolerance);  // both boxes move
    int crowding = 0;                                  // it overlaps itself
    bool near_tie = false;
    for (const Detection& other : kept) {
      const double overlap = nms_overlap(gained, other);
      crowding += overlap > std::min(layout.iou_threshold + margin, 0.999);
      near_tie |= overlap > 0 && std::abs(overlap - layout.iou_threshold) <= margin;
    }
    const auto same = [&](const Detection& other) {
      return alike(gained, other) && was_beaten(other, wanted, *seen);
    };
    return crowding <= 1 && (seen ? std::any_of(seen->begin(), seen->end(), same) : near_tie);
  }

  bool may_suppress(const Detection& kept, const Detection& lost) const {
    return kept.score > lost.score - static_cast<float>(tolerance.score) &&
           nms_overlap(lost, kept) >
               std::max(layout.iou_threshold - 2 * shift_limit(tolerance), 0.0);
  }

  // Describes those left without a partner, and adds the others to `pairs`.
  std::vector<std::string> unmatched(const Image& wanted, const Image& got,
                                     const std::optional<Image>& seen, Pairs& pairs) const {
    std::vector<bool> lost = needing_partners(wanted, got), gained = needing_partners(got, wanted);
    const Image candidates = seen.value_or(Image{});
    const std::size_t size = std::max(wanted.size(), got.size());
    std::vector<std::vector<double>> worth(size, std::vector<double>(size));
    for (std::size_t row = 0; row < wanted.size(); ++row) {
      const Image acceptable = near_winners(wanted[row], wanted, candidates);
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
      const std::size_t row = rows[column];
      if (!(worth[row][column] > 0)) continue;
      lost[row] = gained[column] = false;
      if (alike(wanted[row], got[column])) pairs.emplace_back(wanted[row], got[column]);
    }
    for (std::size_t column = 0; layout.iou_threshold < 1 && column < got.size(); ++column) {
      gained[column] = gained[column] && !may_survive(got[column], got, wanted, seen);
      for (std::size_t row = 0; !gained[column] && row < wanted.size(); ++row) {
        const auto as_other_class = [&](const Detection& other) {
          return other_class(wanted[row], other, wanted) && may_suppress(got[column], other);
        };
        lost[row] = lost[row] && !may_suppress(got[column], wanted[row]) &&
                    std::none_of(candidates.begin(), candidates.end(), as_other_class);
      }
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

Measured measure_detections(const Golden& expected, const Tensors& actual,
                            const DetectionOutputs& layout, const DetectionTolerance& tolerance) {
  Images wanted, got;
  std::optional<int> padding;
  std::string problem = malformed(expected.outputs, actual, layout);
  if (problem.empty()) problem = split_by_image(actual, layout, got, padding);
  if (problem.empty()) problem = split_by_image(expected.outputs, layout, wanted, padding);
  if (!problem.empty()) return {"detections", problem};
  for (const auto& [slot, image] : got) {
    const auto better = [](const Detection& a, const Detection& b) { return a.score > b.score; };
    if (!std::is_sorted(image.begin(), image.end(), better)) {
      return {"detections", "scores are not in descending order"};
    }
    wanted.try_emplace(slot);
  }

  std::vector<std::string> problems;
  Pairs pairs;
  double total = 0;
  for (const auto& [slot, image] : wanted) {
    std::optional<Image> seen = unpack_candidates(expected.candidates, slot);
    if (seen) seen = grown(*seen, layout.min_side);
    const Image before = grown(image, layout.min_side), after = grown(got[slot], layout.min_side);
    for (const std::string& each :
         Matcher{layout, tolerance}.unmatched(before, after, seen, pairs)) {
      problems.push_back(concat("image ", slot, " ", each));
    }
    total += static_cast<double>(image.size());
  }
  const std::size_t count = problems.size();
  Measured result{"detections", ""};
  if (static_cast<double>(count) > tolerance.unmatched * total) {
    problems.resize(std::min<std::size_t>(count, 2));
    result.problem = join(problems, "; ") +
                     (count > 2 ? concat(", and ", count - 2, " more have no partner") : "");
  }
  if (pairs.empty()) return result;
  std::vector<double> shifts;
  for (const auto& pair : pairs) shifts.push_back(box_shift(pair.first.box, pair.second.box));
  result.measures.push_back({"median box shift", median(shifts), shift_limit(tolerance)});
  for (const Measure& extra : measure_extras(pairs, tolerance)) result.measures.push_back(extra);
  return result;
}

}  // namespace trt_pipeline::detail

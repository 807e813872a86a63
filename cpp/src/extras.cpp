// The measures of tasks/angles.py, keypoints.py and masks.py.
#include "judge.h"

namespace trt_pipeline::detail {
namespace {

constexpr double kPi = 3.14159265358979323846;

// Half a turn gives the same box.
double angle_error(const Detection& wanted, const Detection& got) {
  return std::abs(std::remainder(double{*wanted.angle} - double{*got.angle}, kPi));
}

// The largest distance, over the diagonal of the box or of the points, whichever is larger.
double keypoint_shift(const Detection& wanted, const Detection& got) {
  const Array &before = *wanted.keypoints, &after = *got.keypoints;
  const auto width = static_cast<std::size_t>(before.shape()[1]);
  std::array<double, 2> extents{};
  for (std::size_t axis = 0; axis < 2; ++axis) {
    double low = HUGE_VAL, high = -HUGE_VAL;
    for (std::size_t at = axis; at < before.size(); at += width) {
      low = std::min(low, before.at(at));
      high = std::max(high, before.at(at));
    }
    extents[axis] = std::max<double>(std::abs(wanted.box[axis + 2] - wanted.box[axis]), high - low);
  }
  double distance = 0;
  for (std::size_t at = 0; at < before.size(); at += width) {
    distance = std::max(
        distance, std::hypot(before.at(at) - after.at(at), before.at(at + 1) - after.at(at + 1)));
  }
  return distance / std::max(std::hypot(extents[0], extents[1]), 1e-9);
}

double confidence_error(const Detection& wanted, const Detection& got) {
  const Array &before = *wanted.keypoints, &after = *got.keypoints;
  const auto width = static_cast<std::size_t>(before.shape()[1]);
  double worst = 0;
  for (std::size_t at = 0; at < before.size(); ++at) {
    if (at % width >= 2) worst = std::max(worst, std::abs(before.at(at) - after.at(at)));
  }
  return worst;
}

// One minus the IoU, over the pixels that rounding cannot flip: not near ties, nor those that the
// box's edge crops on one side.
double mask_error(const Detection& wanted, const Detection& got) {
  constexpr double kTie = 0.02;
  const Array &before = *wanted.mask, &after = *got.mask;
  const auto width = static_cast<std::size_t>(before.shape()[1]);
  std::size_t top = before.size(), bottom = 0, left = width, right = 0;
  double squares = 0;
  for (std::size_t at = 0; at < before.size(); ++at) {
    if (before.at(at) == 0 && after.at(at) == 0) continue;
    top = std::min(top, at / width), bottom = std::max(bottom, at / width);
    left = std::min(left, at % width), right = std::max(right, at % width);
    squares += before.at(at) * before.at(at);
  }
  if (top > bottom || left > right) return 0;
  const auto area = static_cast<double>((bottom - top + 1) * (right - left + 1));
  const double tie = kTie * std::sqrt(squares / area);
  double either = 0, flipped = 0;
  for (std::size_t y = top; y <= bottom; ++y) {
    for (std::size_t x = left; x <= right; ++x) {
      const double first = before.at(y * width + x), second = after.at(y * width + x);
      const bool edge = y == top || y == bottom || x == left || x == right;
      const bool excused =
          first == 0 || second == 0 ? edge : std::abs(first) < tie && std::abs(second) < tie;
      either += first > 0 || second > 0;
      flipped += (first > 0) != (second > 0) && !excused;
    }
  }
  return flipped / std::max(either, 1.0);
}

// The normal distribution that has the moments of a turned box.
struct Gaussian {
  double x, y, xx, xy, yy;

  double volume() const { return std::max(xx * yy - xy * xy, 0.0); }
};

Gaussian gaussian(const Detection& found) {
  const double left = found.box[0], top = found.box[1], right = found.box[2], bottom = found.box[3];
  const double along = std::pow(right - left, 2) / 12, across = std::pow(bottom - top, 2) / 12;
  const double cos = std::cos(double{*found.angle}), sin = std::sin(double{*found.angle});
  return {(left + right) / 2, (top + bottom) / 2, along * cos * cos + across * sin * sin,
          (along - across) * cos * sin, along * sin * sin + across * cos * cos};
}

}  // namespace

double prob_iou(const Detection& first, const Detection& second) {
  constexpr double kTiny = 1e-7;
  const Gaussian a = gaussian(first), b = gaussian(second);
  const Gaussian joint{a.x - b.x, a.y - b.y, a.xx + b.xx, a.xy + b.xy, a.yy + b.yy};
  const auto [x, y, xx, xy, yy] = joint;
  const double apart = (x * x * yy - 2 * x * y * xy + y * y * xx) / (joint.volume() + kTiny) / 4;
  const double unlike =
      std::log(joint.volume() / (4 * std::sqrt(a.volume() * b.volume()) + kTiny) + kTiny) / 2;
  return 1 - std::sqrt(1 + kTiny - std::exp(-std::clamp(apart + unlike, kTiny, 100.0)));
}

std::vector<Measure> measure_extras(const Pairs& pairs, const DetectionTolerance& tolerance) {
  const auto worst = [&](auto error) {
    double largest = 0;
    for (const auto& [wanted, got] : pairs) largest = std::max(largest, error(wanted, got));
    return largest;
  };
  const Detection& first = pairs.front().first;
  const double shift = shift_limit(tolerance);
  std::vector<Measure> measures;
  if (first.angle) measures.push_back({"angle error", worst(angle_error), 2 * shift});
  if (first.keypoints) {
    measures.push_back({"keypoint distance over the object's size", worst(keypoint_shift), shift});
    measures.push_back({"keypoint confidence error", worst(confidence_error), tolerance.score});
  }
  if (first.mask) {
    measures.push_back(
        {"mask IoU", 1 - worst(mask_error), tolerance.iou, Measure::Sense::kSimilarity});
  }
  return measures;
}

}  // namespace trt_pipeline::detail

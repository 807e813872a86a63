// trt_pipeline/inputs/image/plan.py has the same steps, and a test compares the two.
#include "trt_pipeline/photo.h"

#include <algorithm>
#include <cmath>

#include "trt_pipeline/error.h"

namespace trt_pipeline {
namespace {

using Index = std::int64_t;
using Resize = Preprocessing::Resize;
using Size = Placement::Size;

double real(Index value) { return static_cast<double>(value); }
Index whole(double value) { return static_cast<Index>(value); }

Size resized_size(const Preprocessing& steps, Size original, Size canvas) {
  const Index width = whole(real(canvas[0]) / steps.crop_fraction);
  const Index height = whole(real(canvas[1]) / steps.crop_fraction);
  if (steps.resize == Resize::kStretch) return {width, height};
  if (steps.resize == Resize::kLine) {
    return {std::min((height * original[0] + original[1] - 1) / original[1], width), height};
  }
  if (steps.resize == Resize::kCrop && width == height) {
    const Index shorter = std::min(original[0], original[1]);
    return {width * original[0] / shorter, height * original[1] / shorter};
  }
  const double across = real(width) / real(original[0]), down = real(height) / real(original[1]);
  const double ratio =
      steps.resize == Resize::kCrop ? std::max(across, down) : std::min(across, down);
  const auto side = [&](Index pixels) {
    const double exact = real(pixels) * ratio;
    return std::max<Index>(whole(steps.anchor == "top_left" ? exact + 0.5 : std::nearbyint(exact)),
                           1);
  };
  return {side(original[0]), side(original[1])};
}

Placement place(const Preprocessing& steps, Size original, Size canvas) {
  Placement placed{original, resized_size(steps, original, canvas), {0, 0}, canvas};
  if (steps.anchor == "top_left" || steps.resize == Resize::kLine) return placed;
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const Index spare = canvas[axis] - placed.resized[axis];
    const bool to_even = spare < 0 && steps.crop_rounding == "even";
    placed.offset[axis] = to_even ? whole(std::nearbyint(real(spare) / 2)) : spare / 2;
  }
  return placed;
}

// How much a pixel at this distance counts.
double kernel(const std::string& name, double distance) {
  const double x = std::abs(distance), pi = std::acos(-1.0);
  if (name == "bilinear") return std::max(1 - x, 0.0);
  if (name == "bicubic") {
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
  }
  return x == 0 ? 1 : x < 3 ? 3 * std::sin(pi * x) * std::sin(pi * x / 3) / (pi * x * pi * x) : 0;
}

// The original pixels, from `first` on, that make one resized pixel.
struct Taps {
  Index first;
  std::vector<double> weights;
};

Taps taps_for(const Preprocessing& steps, Index pixel, Index original, Index resized) {
  const double step = real(original) / real(resized), centre = (real(pixel) + 0.5) * step;
  const std::string name = steps.antialias ? steps.interpolation : "bilinear";
  if (name == "nearest") return {std::min(whole(centre), original - 1), {1}};
  const double width = steps.antialias ? std::max(step, 1.0) : 1;
  const double reach = width * (name == "bilinear" ? 1 : name == "bicubic" ? 2 : 3);
  Taps taps{std::max<Index>(whole(centre - reach + 0.5), 0), {}};
  double total = 0;
  for (Index at = taps.first; at < std::min(whole(centre + reach + 0.5), original); ++at) {
    total += taps.weights.emplace_back(kernel(name, (real(at) + 0.5 - centre) / width));
  }
  for (double& weight : taps.weights) weight /= total;
  return taps;
}

struct Plane {
  Size size;
  std::vector<float> pixels = std::vector<float>(static_cast<std::size_t>(size[0] * size[1]));

  float& at(Index x, Index y) { return pixels[static_cast<std::size_t>(y * size[0] + x)]; }
};

// Resizes along `axis` onto the canvas, and transposes, so that a second call does the other axis.
// The canvas is NaN where the photo does not reach.
Plane resample(Plane source, const Preprocessing& steps, const Placement& placed,
               std::size_t axis) {
  Plane result{{source.size[1], placed.canvas[axis]}};
  std::fill(result.pixels.begin(), result.pixels.end(), NAN);
  const Index offset = placed.offset[axis], resized = placed.resized[axis];
  for (Index to = std::max<Index>(offset, 0); to < std::min(offset + resized, result.size[1]);
       ++to) {
    const Taps taps = taps_for(steps, to - offset, source.size[0], resized);
    for (Index line = 0; line < source.size[1]; ++line) {
      double sum = 0;
      Index from = taps.first;
      for (const double weight : taps.weights) sum += weight * source.at(from++, line);
      // Pillow rounds after each axis, and OpenCV at the end.
      if (steps.antialias) sum = std::clamp(std::round(sum), 0.0, 255.0);
      result.at(line, to) = static_cast<float>(axis == 1 ? std::nearbyint(sum) : sum);
    }
  }
  return result;
}

Plane channel_of(const Array& rgb, Preprocessing::ChannelOrder order, std::size_t channel) {
  Plane plane{{rgb.shape()[1], rgb.shape()[0]}};
  const auto* pixel = static_cast<const std::uint8_t*>(rgb.data());
  for (float& value : plane.pixels) {
    if (order == Preprocessing::ChannelOrder::kGrey) {
      value =
          static_cast<float>(std::round(0.299 * pixel[0] + 0.587 * pixel[1] + 0.114 * pixel[2]));
    } else {
      value = pixel[order == Preprocessing::ChannelOrder::kBgr ? 2 - channel : channel];
    }
    pixel += 3;
  }
  return plane;
}

}  // namespace

std::array<float, 4> Placement::to_photo(const std::array<float, 4>& box) const {
  std::array<float, 4> corners{};
  for (std::size_t index = 0; index < 4; ++index) {
    const std::size_t axis = index % 2;
    const double share = (box[index] - real(offset[axis])) / real(resized[axis]);
    corners[index] = static_cast<float>(std::clamp(share, 0.0, 1.0) * real(original[axis]));
  }
  return corners;
}

PreparedPhoto prepare_photo(const Array& rgb, const Preprocessing& steps, const Shape& shape) {
  if (rgb.dtype() != DType::kUint8 || rgb.shape().size() != 3 || rgb.shape()[2] != 3 ||
      !rgb.size()) {
    throw InputError("a photo must be uint8 [H,W,3], and this is " + to_string(rgb.dtype()) + " " +
                     to_string(rgb.shape()) + ".");
  }
  if (steps.processor) {
    throw InputError(
        "this library lacks the steps of the " + *steps.processor +
        " image processor. Set samples.resize in the recipe, or prepare photos yourself.");
  }
  const bool planar = steps.layout == Preprocessing::Layout::kNchw;
  const std::size_t channels = steps.channel_order == Preprocessing::ChannelOrder::kGrey ? 1 : 3;
  if (shape.size() != 4 || shape[planar ? 1 : 3] != static_cast<Index>(channels) ||
      *std::min_element(shape.begin() + 1, shape.end()) < 1 || steps.mean.empty() ||
      steps.std.empty()) {
    throw InputError("this preprocessing does not make an input of shape " + to_string(shape) +
                     ".");
  }
  const Size canvas = planar ? Size{shape[3], shape[2]} : Size{shape[2], shape[1]};
  PreparedPhoto prepared{Array(DType::kFloat32, {1, shape[1], shape[2], shape[3]}),
                         place(steps, {rgb.shape()[1], rgb.shape()[0]}, canvas)};
  auto* values = static_cast<float*>(prepared.values.data());
  for (std::size_t channel = 0; channel < channels; ++channel) {
    Plane plane = channel_of(rgb, steps.channel_order, channel);
    for (const std::size_t axis : {0U, 1U})
      plane = resample(std::move(plane), steps, prepared.placement, axis);
    const double mean = steps.mean[channel % steps.mean.size()],
                 deviation = steps.std[channel % steps.std.size()];
    const auto normalise = [&](double pixel) {
      return static_cast<float>((pixel * steps.scale - mean) / deviation);
    };
    const float padding = steps.pad_normalised ? 0 : normalise(steps.pad_value);
    for (std::size_t at = 0; at < plane.pixels.size(); ++at) {
      values[planar ? channel * plane.pixels.size() + at : at * channels + channel] =
          std::isnan(plane.pixels[at]) ? padding : normalise(plane.pixels[at]);
    }
  }
  return prepared;
}

}  // namespace trt_pipeline

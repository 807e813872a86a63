#include "images.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "text.h"
#include "trt_pipeline/error.h"

namespace trt_pipeline {
namespace {

using detail::concat;
using detail::in_quotes;

float element(const Array& array, std::size_t index) { return static_cast<float>(array.at(index)); }

// One detection's part of a mask or keypoint output, which is its last two axes.
Array plane(const Array& array, std::size_t row) {
  const Shape shape(array.shape().end() - 2, array.shape().end());
  const std::size_t bytes = byte_size(array.dtype(), shape);
  return {array.dtype(), shape, static_cast<const char*>(array.data()) + row * bytes, bytes};
}

// The first output that has not one entry for each score, if there is one.
std::string misshapen(const Tensors& outputs, const DetectionOutputs& layout) {
  const Shape& rows = outputs.at(layout.scores).shape();
  const auto fits = [&](const std::string& name, std::size_t more_axes) {
    const Shape& shape = outputs.at(name).shape();
    return shape.size() == rows.size() + more_axes &&
           std::equal(rows.begin(), rows.end(), shape.begin());
  };
  const bool flat = layout.layout == DetectionOutputs::Layout::kFlat;
  if (rows.size() != (flat ? 1 : 2)) return layout.scores;
  if (outputs.at(layout.counts).size() != static_cast<std::size_t>(rows[0])) return layout.counts;
  if (!fits(layout.boxes, 1) || outputs.at(layout.boxes).shape().back() != 4) return layout.boxes;
  if (!fits(layout.classes, 0)) return layout.classes;
  for (const auto& [kind, name] : layout.extras) {
    if (kind == "angles" && !fits(name, 0)) return name;
    if ((kind == "masks" || kind == "keypoints") && !fits(name, 2)) return name;
    if (kind == "keypoints" && outputs.at(name).shape().back() < 2) return name;
  }
  return {};
}

void add_extras(Detection& found, const Tensors& outputs, const DetectionOutputs& layout,
                std::size_t row) {
  for (const auto& [kind, name] : layout.extras) {
    if (kind == "masks") found.mask = plane(outputs.at(name), row);
    if (kind == "keypoints") found.keypoints = plane(outputs.at(name), row);
    if (kind == "angles") found.angle = element(outputs.at(name), row);
  }
}

}  // namespace

std::vector<std::string> detail::output_names(const DetectionOutputs& layout) {
  std::vector<std::string> names{layout.counts, layout.boxes, layout.scores, layout.classes};
  for (const auto& extra : layout.extras) names.push_back(extra.second);
  return names;
}

std::array<float, 4> detail::box_at(const Array& array, std::size_t first) {
  return {element(array, first), element(array, first + 1), element(array, first + 2),
          element(array, first + 3)};
}

std::string detail::split_by_image(const Tensors& outputs, const DetectionOutputs& layout,
                                   Images& images, std::optional<int>& padding) {
  if (const std::string name = misshapen(outputs, layout); !name.empty()) {
    return concat(in_quotes(name), " has shape ", to_string(outputs.at(name).shape()),
                  ", which does not fit the other outputs");
  }
  const Array &counts = outputs.at(layout.counts), &boxes = outputs.at(layout.boxes),
              &scores = outputs.at(layout.scores), &classes = outputs.at(layout.classes);
  constexpr double kLargest = std::numeric_limits<int>::max();
  const bool flat = layout.layout == DetectionOutputs::Layout::kFlat;
  const std::size_t entries = counts.size(), rows = entries ? scores.size() / entries : 0;
  for (std::size_t entry = 0; entry < entries; ++entry) {
    const double value = counts.at(entry), most = flat ? kLargest : static_cast<double>(rows);
    if (!(value >= 0 && value <= most)) return in_quotes(layout.counts) + " is out of range";
  }
  for (std::size_t entry = 0; entry < entries; ++entry) {
    const auto count = static_cast<std::size_t>(counts.at(entry));
    Image& image = images[flat ? count : entry];
    for (std::size_t row = 0; row < rows; ++row) {
      const std::size_t at = entry * rows + row;
      const double label = classes.at(at);
      if (!(std::abs(label) <= kLargest)) return in_quotes(layout.classes) + " is out of range";
      Detection found{box_at(boxes, 4 * at), element(scores, at), static_cast<int>(label)};
      if (flat || row < count) {
        add_extras(found, outputs, layout, at);
        image.push_back(std::move(found));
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

std::vector<std::vector<Detection>> read_detections(const Manifest& manifest,
                                                    const Tensors& outputs, std::size_t images) {
  const auto& layout = manifest.criteria.detections;
  if (!layout) {
    throw InputError(manifest.name + " gives no detections. Add the nms pass to its recipe.");
  }
  for (const std::string& name : detail::output_names(*layout)) {
    if (!outputs.count(name)) throw InputError("the outputs lack " + in_quotes(name) + ".");
  }
  detail::Images found;
  std::optional<int> padding;
  const std::string problem = detail::split_by_image(outputs, *layout, found, padding);
  if (!problem.empty()) throw InputError("these outputs are not detections: " + problem + ".");
  std::vector<std::vector<Detection>> lists(images);
  for (auto& [slot, image] : found) {
    if (slot >= images) throw InputError(concat("the outputs have more images than ", images, "."));
    if (layout->y_first) {
      for (Detection& one : image) one.box = {one.box[1], one.box[0], one.box[3], one.box[2]};
    }
    lists[slot] = std::move(image);
  }
  return lists;
}

}  // namespace trt_pipeline

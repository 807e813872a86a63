// A detector's outputs by image, for read_detections and for the comparison alike.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "trt_pipeline/detections.h"

namespace trt_pipeline::detail {

using Image = std::vector<Detection>;
// By batch slot. Flat outputs do not show images without detections.
using Images = std::map<std::size_t, Image>;

std::vector<std::string> output_names(const DetectionOutputs& layout);

// Elements `first` to `first + 3`.
std::array<float, 4> box_at(const Array& array, std::size_t first);

// Fills `images`, or says how the outputs break their contract. `padding` is the class of the
// first unused row seen: a model that counts classes from 1 pads them with 1.
std::string split_by_image(const Tensors& outputs, const DetectionOutputs& layout, Images& images,
                           std::optional<int>& padding);

}  // namespace trt_pipeline::detail

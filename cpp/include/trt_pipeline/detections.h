// Reading a detector's outputs as a list of objects for each image.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "trt_pipeline/manifest.h"

namespace trt_pipeline {

struct Detection {
  // x1, y1, x2, y2. With an angle, those of the box before it is turned about its centre.
  std::array<float, 4> box;
  float score;
  int label;
  std::optional<Array> mask{};       // [h,w]. Above 0 is inside
  std::optional<Array> keypoints{};  // [P,3]: x, y and confidence, or [P,2]
  std::optional<float> angle{};      // radians
};

// One list for each of the batch's `images`, best score first. Throws InputError if the bundle is
// not a detector's, or if `outputs` are not its outputs for that many images.
std::vector<std::vector<Detection>> read_detections(const Manifest& manifest,
                                                    const Tensors& outputs, std::size_t images);

}  // namespace trt_pipeline

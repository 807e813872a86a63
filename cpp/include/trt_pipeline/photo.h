// From a photo to an input, on the host, and from the input's coordinates back to the photo's.
#pragma once

#include <array>

#include "trt_pipeline/manifest.h"

namespace trt_pipeline {

// A photo is resized from `original` to `resized`, and laid on the `canvas` at `offset`.
struct Placement {
  using Size = std::array<std::int64_t, 2>;  // along x, then y

  Size original, resized, offset, canvas;

  // From x1, y1, x2, y2 in the input's pixels to the photo's, clipped to the photo.
  std::array<float, 4> to_photo(const std::array<float, 4>& box) const;
};

struct PreparedPhoto {
  Array values;  // float32, as a batch of one
  Placement placement;
};

// `rgb` is uint8 [H,W,3], and `shape` is the input's, whatever its batch. Throws InputError for
// preprocessing that has a `processor`.
PreparedPhoto prepare_photo(const Array& rgb, const Preprocessing& steps, const Shape& shape);

}  // namespace trt_pipeline

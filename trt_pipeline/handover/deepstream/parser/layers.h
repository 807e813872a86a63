// Reading one frame's outputs, as nvinfer hands them to a parser.
#pragma once

#include <nvdsinfer_custom_impl.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <vector>

using Layers = std::vector<NvDsInferLayerInfo>;

// Null, with a message, if the engine has no such output.
inline const NvDsInferLayerInfo* find_layer(const Layers& layers, const char* name) {
  for (const NvDsInferLayerInfo& layer : layers) {
    const bool readable =
        layer.dataType == FLOAT || layer.dataType == INT32 || layer.dataType == INT64;
    if (readable && std::strcmp(layer.layerName, name) == 0) return &layer;
  }
  std::cerr << "The engine has no float32 or integer output \"" << name
            << "\", so it was built from another model than this parser.\n";
  return nullptr;
}

inline float element(const NvDsInferLayerInfo& layer, std::size_t index) {
  if (layer.dataType == FLOAT) return static_cast<const float*>(layer.buffer)[index];
  if (layer.dataType == INT32)
    return static_cast<float>(static_cast<const std::int32_t*>(layer.buffer)[index]);
  return static_cast<float>(static_cast<const std::int64_t*>(layer.buffer)[index]);
}

// The two cells around a place along one axis of a grid, for bilinear interpolation.
struct Taps {
  std::size_t lower, upper;
  float weight;  // of the upper one

  // `share` runs from 0 to 1 across the grid's `cells`.
  Taps(float share, std::size_t cells) {
    const float last = static_cast<float>(cells - 1);
    const float centre = std::clamp(share * static_cast<float>(cells) - 0.5f, 0.0f, last);
    lower = static_cast<std::size_t>(centre);
    upper = std::min(lower + 1, cells - 1);
    weight = centre - static_cast<float>(lower);
  }
};

// `cell` gives the value at a row and a column.
template <typename Cell>
float interpolate(const Taps& y, const Taps& x, Cell cell) {
  const auto along = [&](std::size_t row) {
    return cell(row, x.lower) * (1 - x.weight) + cell(row, x.upper) * x.weight;
  };
  return along(y.lower) * (1 - y.weight) + along(y.upper) * y.weight;
}

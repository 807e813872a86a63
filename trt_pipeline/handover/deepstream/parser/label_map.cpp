// nvinfer's parser for a label map. Its own wants probabilities at the input's size, and this one
// takes logits or classes at any size.
#include <limits>
#include <type_traits>

#include "layers.h"
#include "outputs.h"

extern "C" bool ParseLabelMap(const Layers& layers, const NvDsInferNetworkInfo& network,
                              float /*threshold*/, unsigned /*classes*/, int* map,
                              float*& probabilities) {
  const auto* layer = find_layer(layers, kMap);
  if (!layer) return false;
  const NvDsInferDims& dims = layer->inferDims;
  const unsigned* sides = kClassesLast ? dims.d : dims.d + dims.numDims - 2;
  const std::size_t rows = sides[0], columns = sides[1],
                    planes = dims.numElements / (rows * columns);
  const auto value = [&](std::size_t plane, std::size_t row, std::size_t column) {
    const std::size_t place = row * columns + column;
    return element(*layer, kClassesLast ? place * planes + plane : plane * rows * columns + place);
  };

  // Scores are interpolated before the best is taken, which gives finer edges.
  const auto class_at = [&](const Taps& y, const Taps& x) {
    if (!kHasScores) {
      return static_cast<int>(
          value(0, y.weight < 0.5f ? y.lower : y.upper, x.weight < 0.5f ? x.lower : x.upper));
    }
    int best = 0;
    float highest = -std::numeric_limits<float>::infinity();
    for (std::size_t plane = 0; plane < planes; ++plane) {
      const auto cell = [&](std::size_t row, std::size_t column) {
        return value(plane, row, column);
      };
      if (const float score = interpolate(y, x, cell); score > highest) {
        highest = score;
        best = static_cast<int>(plane);
      }
    }
    return best;
  };
  for (unsigned y = 0; y < network.height; ++y) {
    const Taps vertical((y + 0.5f) / network.height, rows);
    for (unsigned x = 0; x < network.width; ++x) {
      map[y * network.width + x] = class_at(vertical, Taps((x + 0.5f) / network.width, columns));
    }
  }
  probabilities = nullptr;
  return true;
}

// nvinfer finds it by name, so only this checks its type.
static_assert(std::is_same_v<decltype(&ParseLabelMap), NvDsInferSemSegmentationParseCustomFunc>);

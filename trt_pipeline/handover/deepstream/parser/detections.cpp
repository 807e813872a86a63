// nvinfer's parser for detections and their masks. The graph has done the NMS, so this only copies.
#include <cmath>
#include <type_traits>
#include <utility>

#include "layers.h"
#include "outputs.h"

namespace {

// A mask is stored over its box alone, with this many points for each cell of the model's mask.
constexpr float kPointsPerCell = 4;

// Appends the frame's objects, and calls `finish` with each and its row in the outputs.
template <typename Object, typename Finish>
bool read_objects(const Layers& layers, const NvDsInferNetworkInfo& network,
                  const NvDsInferParseDetectionParams& params, std::vector<Object>& objects,
                  Finish finish) {
  const auto *counts = find_layer(layers, kCounts), *boxes = find_layer(layers, kBoxes),
             *scores = find_layer(layers, kScores), *classes = find_layer(layers, kClasses);
  if (!counts || !boxes || !scores || !classes) return false;
  const float width = static_cast<float>(network.width),
              height = static_cast<float>(network.height);
  const float count = element(*counts, 0);
  for (std::size_t row = 0; row < scores->inferDims.numElements && static_cast<float>(row) < count;
       ++row) {
    const float label = element(*classes, row), score = element(*scores, row);
    if (!(label >= 0 && label < static_cast<float>(params.numClassesConfigured))) {
      std::cerr << "The model found class " << label << ", which is beyond num-detected-classes.\n";
      return false;
    }
    const auto class_id = static_cast<unsigned>(label);
    if (!(score >= params.perClassPreclusterThreshold[class_id])) continue;

    const auto edges = [&](std::size_t first, float side) -> std::pair<float, float> {
      const float scale = kNormalised ? side : 1;
      const float one = std::clamp(element(*boxes, 4 * row + first) * scale, 0.0f, side);
      const float other = std::clamp(element(*boxes, 4 * row + first + 2) * scale, 0.0f, side);
      return one < other ? std::pair{one, other} : std::pair{other, one};
    };
    const auto [left, right] = edges(kYFirst ? 1 : 0, width);
    const auto [top, bottom] = edges(kYFirst ? 0 : 1, height);
    if (!(right > left && bottom > top)) continue;

    Object object{};  // later releases have more fields
    object.classId = class_id;
    object.detectionConfidence = score;
    object.left = left;
    object.top = top;
    object.width = right - left;
    object.height = bottom - top;
    finish(object, row);
    objects.push_back(object);
  }
  return true;
}

// The model's mask has logits over all of kMaskRegion. DeepStream's has probabilities over the box.
void add_mask(NvDsInferInstanceMaskInfo& object, const NvDsInferLayerInfo& masks, std::size_t row) {
  const std::size_t rows = masks.inferDims.d[1], columns = masks.inferDims.d[2];
  const float span_x = kMaskRegion[2] - kMaskRegion[0], span_y = kMaskRegion[3] - kMaskRegion[1];
  const auto points = [](float share, std::size_t cells) {
    return static_cast<unsigned>(std::ceil(share * static_cast<float>(cells) * kPointsPerCell));
  };
  const unsigned width = points(object.width / span_x, columns);
  const unsigned height = points(object.height / span_y, rows);
  const auto logit = [&](std::size_t y, std::size_t x) {
    return element(masks, (row * rows + y) * columns + x);
  };

  object.mask = new float[width * height];  // nvinfer frees it with delete[]
  object.mask_width = width;
  object.mask_height = height;
  object.mask_size = static_cast<unsigned>(width * height * sizeof(float));
  for (unsigned y = 0; y < height; ++y) {
    const float down = object.top + object.height * (y + 0.5f) / height;
    const Taps vertical((down - kMaskRegion[1]) / span_y, rows);
    for (unsigned x = 0; x < width; ++x) {
      const float across = object.left + object.width * (x + 0.5f) / width;
      const Taps horizontal((across - kMaskRegion[0]) / span_x, columns);
      object.mask[y * width + x] = 1 / (1 + std::exp(-interpolate(vertical, horizontal, logit)));
    }
  }
}

}  // namespace

extern "C" bool ParseDetections(const Layers& layers, const NvDsInferNetworkInfo& network,
                                const NvDsInferParseDetectionParams& params,
                                std::vector<NvDsInferObjectDetectionInfo>& objects) {
  return read_objects(layers, network, params, objects, [](auto&, std::size_t) {});
}

extern "C" bool ParseInstanceMasks(const Layers& layers, const NvDsInferNetworkInfo& network,
                                   const NvDsInferParseDetectionParams& params,
                                   std::vector<NvDsInferInstanceMaskInfo>& objects) {
  const auto* masks = find_layer(layers, kMasks);
  const auto finish = [&](auto& object, std::size_t row) { add_mask(object, *masks, row); };
  return masks && read_objects(layers, network, params, objects, finish);
}

// nvinfer finds them by name, so only this checks their types.
static_assert(std::is_same_v<decltype(&ParseDetections), NvDsInferParseCustomFunc>);
static_assert(std::is_same_v<decltype(&ParseInstanceMasks), NvDsInferInstanceMaskParseCustomFunc>);

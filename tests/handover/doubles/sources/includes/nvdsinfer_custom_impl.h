// Stands in for DeepStream's header where DEEPSTREAM_ROOT names no real one. It declares only what
// the parsers use.
#pragma once

#include <vector>

enum NvDsInferDataType { FLOAT, HALF, INT8, INT32, INT64 };

struct NvDsInferDims {
  unsigned numDims, d[8], numElements;
};

struct NvDsInferLayerInfo {
  NvDsInferDataType dataType;
  NvDsInferDims inferDims;
  const char* layerName;
  void* buffer;
};

struct NvDsInferNetworkInfo {
  unsigned width, height, channels;
};

struct NvDsInferParseDetectionParams {
  unsigned numClassesConfigured;
  std::vector<float> perClassPreclusterThreshold;
};

struct NvDsInferObjectDetectionInfo {
  unsigned classId;
  float left, top, width, height, detectionConfidence;
};

struct NvDsInferInstanceMaskInfo : NvDsInferObjectDetectionInfo {
  float* mask;
  unsigned mask_width, mask_height, mask_size;
};

template <typename... Rest>
using Parser = bool (*)(const std::vector<NvDsInferLayerInfo>&, const NvDsInferNetworkInfo&,
                        Rest...);
using NvDsInferParseCustomFunc =
    Parser<const NvDsInferParseDetectionParams&, std::vector<NvDsInferObjectDetectionInfo>&>;
using NvDsInferInstanceMaskParseCustomFunc =
    Parser<const NvDsInferParseDetectionParams&, std::vector<NvDsInferInstanceMaskInfo>&>;
using NvDsInferSemSegmentationParseCustomFunc = Parser<float, unsigned, int*, float*&>;

// Calls a parser as nvinfer does, on one frame's outputs, and prints a line of numbers for each
// result:
//   call_parser LIBRARY FUNCTION NETWORK_TYPE WIDTH HEIGHT CLASSES THRESHOLD [NAME TYPE DIMS
//   FILE]...
#include <dlfcn.h>
#include <nvdsinfer_custom_impl.h>

#include <deque>
#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>

template <typename Object>
void print(const Object& one) {
  std::cout << one.classId << ' ' << one.detectionConfidence << ' ' << one.left << ' ' << one.top
            << ' ' << one.left + one.width << ' ' << one.top + one.height;
}

int main(int argc, char** argv) {
  void* function = dlsym(dlopen(argv[1], RTLD_LAZY), argv[2]);
  const auto number = [&](int index) { return static_cast<unsigned>(std::stoul(argv[index])); };
  const NvDsInferNetworkInfo network{number(4), number(5), 3};
  NvDsInferParseDetectionParams params{};
  params.numClassesConfigured = number(6);
  params.perClassPreclusterThreshold.assign(number(6), std::stof(argv[7]));

  std::deque<std::vector<char>> buffers;
  std::vector<NvDsInferLayerInfo> layers;
  for (int at = 8; at < argc; at += 4) {
    NvDsInferLayerInfo& layer = layers.emplace_back();
    layer.layerName = argv[at];
    layer.dataType = static_cast<NvDsInferDataType>(number(at + 1));
    NvDsInferDims& dims = layer.inferDims = {0, {}, 1};
    std::istringstream sizes(argv[at + 2]);
    while (sizes >> dims.d[dims.numDims]) dims.numElements *= dims.d[dims.numDims++];
    std::ifstream file(argv[at + 3], std::ios::binary);
    layer.buffer =
        buffers.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>())
            .data();
  }

  if (number(3) == 2) {
    std::vector<int> map(network.width * network.height);
    float* probabilities = nullptr;
    const auto parse = reinterpret_cast<NvDsInferSemSegmentationParseCustomFunc>(function);
    if (!parse(layers, network, 0, number(6), map.data(), probabilities)) return 1;
    for (const int label : map) std::cout << label << ' ';
  } else if (number(3) == 3) {
    std::vector<NvDsInferInstanceMaskInfo> objects;
    if (!reinterpret_cast<NvDsInferInstanceMaskParseCustomFunc>(function)(layers, network, params,
                                                                          objects))
      return 1;
    for (const auto& one : objects) {
      print(one);
      std::cout << ' ' << one.mask_height << ' ' << one.mask_width;
      for (unsigned at = 0; at < one.mask_size / sizeof(float); ++at)
        std::cout << ' ' << one.mask[at];
      std::cout << '\n';
      delete[] one.mask;
    }
  } else {
    std::vector<NvDsInferObjectDetectionInfo> objects;
    if (!reinterpret_cast<NvDsInferParseCustomFunc>(function)(layers, network, params, objects))
      return 1;
    for (const auto& one : objects) {
      print(one);
      std::cout << '\n';
    }
  }
}

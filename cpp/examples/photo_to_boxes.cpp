// From a photo to named boxes in its own pixels, for a bundle or a package that has no resize_input
// pass. It reads a binary PPM, so that it needs no image library:
//
//   ffmpeg -i photo.jpg -c:v ppm -f image2 - | trt-pipeline-photo-to-boxes out/yolov5n
#include <trt_pipeline/detections.h>
#include <trt_pipeline/engine.h>
#include <trt_pipeline/photo.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>

namespace tp = trt_pipeline;

namespace {

tp::Array read_ppm(std::istream& stream) {
  const auto field = [&] {
    std::string word;
    while (stream >> word && word[0] == '#') std::getline(stream, word);
    return word;
  };
  const std::string magic = field();
  const long width = std::atol(field().c_str()), height = std::atol(field().c_str());
  if (magic != "P6" || field() != "255" || std::min(width, height) < 1 ||
      std::max(width, height) > 1 << 15) {
    throw tp::InputError("the input is not a binary PPM with 8 bits to a channel.");
  }
  tp::Array rgb(tp::DType::kUint8, {height, width, 3});
  if (!stream.ignore().read(static_cast<char*>(rgb.data()),
                            static_cast<std::streamsize>(rgb.size()))) {
    throw tp::InputError("the input ends inside the photo.");
  }
  return rgb;
}

const tp::TensorSpec& image_input(const tp::Manifest& manifest) {
  const std::vector<tp::TensorSpec>& inputs = manifest.engine.inputs;
  if (inputs.size() != 1 || !manifest.preprocessing.count(inputs[0].name)) {
    throw tp::InputError(manifest.name + " does not take one photo and nothing else.");
  }
  return inputs[0];
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: " << argv[0] << " BUNDLE < PHOTO.ppm\n";
    return 2;
  }
  try {
    const tp::Bundle bundle(argv[1], tp::Bundle::Verify::kEngineFiles);
    const tp::Manifest& manifest = bundle.manifest();
    const tp::TensorSpec& input = image_input(manifest);
    const auto [values, placement] =
        tp::prepare_photo(read_ppm(std::cin), manifest.preprocessing.at(input.name),
                          manifest.engine.profiles[0].at(input.name).opt);

    tp::Context context{tp::Engine(bundle)};
    const tp::Tensors outputs =
        context.run({{input.name, values.cast(input.dtype)}}, cudaStreamPerThread);
    std::vector<tp::Detection> objects = tp::read_detections(manifest, outputs, 1)[0];

    const auto& names = manifest.class_names;
    const auto& normalised = manifest.criteria.detections->normalised;
    for (tp::Detection& found : objects) {
      if (std::count(normalised.begin(), normalised.end(), "boxes")) {
        for (std::size_t at = 0; at < 4; ++at)
          found.box[at] *= static_cast<float>(placement.canvas[at % 2]);
      }
      const auto label = static_cast<std::size_t>(found.label);
      std::cout << (label < names.size() ? names[label] : std::to_string(found.label)) << '\t'
                << found.score;
      for (const float corner : placement.to_photo(found.box)) std::cout << '\t' << corner;
      std::cout << '\n';
    }
    return 0;
  } catch (const tp::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return error.exit_code();
  }
}

// From a camera's frames to boxes, for a bundle made with the resize_input pass. The engine does
// all the resizing, so the host only copies bytes:
//
//   ffmpeg -i clip.mp4 -f rawvideo -pix_fmt bgr24 - | trt-pipeline-frame-to-boxes
//   out/yolov5n-frames
#include <trt_pipeline/detections.h>
#include <trt_pipeline/engine.h>

#include <iostream>

namespace tp = trt_pipeline;

namespace {

// A batch of one frame, under the input's name.
tp::Tensors empty_frame(const tp::Manifest& manifest) {
  const std::vector<tp::TensorSpec>& inputs = manifest.engine.inputs;
  if (inputs.size() != 1 || inputs[0].dtype != tp::DType::kUint8 || inputs[0].shape.size() != 4) {
    throw tp::InputError(manifest.name + " does not take frames. Add resize_input to its recipe.");
  }
  tp::Shape shape = manifest.engine.profiles[0].at(inputs[0].name).opt;
  shape[0] = 1;
  return {{inputs[0].name, tp::Array(tp::DType::kUint8, shape)}};
}

void print(std::size_t frame, const tp::Detection& found, const std::vector<std::string>& names) {
  const auto label = static_cast<std::size_t>(found.label);
  std::cout << frame << '\t' << (label < names.size() ? names[label] : std::to_string(found.label))
            << '\t' << found.score;
  for (const float corner : found.box) std::cout << '\t' << corner;
  if (found.angle) std::cout << "\tangle " << *found.angle;
  if (found.keypoints) std::cout << "\tkeypoints " << tp::to_string(found.keypoints->shape());
  if (found.mask) std::cout << "\tmask " << tp::to_string(found.mask->shape());
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: " << argv[0] << " BUNDLE < RAW_FRAMES\n";
    return 2;
  }
  try {
    const tp::Bundle bundle(argv[1], tp::Bundle::Verify::kEngineFiles);
    const tp::Manifest& manifest = bundle.manifest();
    tp::Tensors inputs = empty_frame(manifest);
    tp::Array& pixels = inputs.begin()->second;
    tp::Context context{tp::Engine(bundle)};

    const auto bytes = static_cast<std::streamsize>(pixels.size_bytes());
    for (std::size_t frame = 0; std::cin.read(static_cast<char*>(pixels.data()), bytes); ++frame) {
      const auto batch = tp::read_detections(manifest, context.run(inputs, cudaStreamPerThread), 1);
      for (const tp::Detection& found : batch[0]) print(frame, found, manifest.class_names);
    }
    if (std::cin.gcount()) {
      throw tp::InputError("the input ends inside a frame. Frames must be " +
                           tp::to_string(pixels.shape()) + ".");
    }
    return 0;
  } catch (const tp::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return error.exit_code();
  }
}

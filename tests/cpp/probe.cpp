// The TensorRT-free library as a command, for the Python tests: probe COMMAND ARGUMENT...
#include <trt_pipeline/golden.h>
#include <trt_pipeline/host.h>
#include <trt_pipeline/photo.h>
#include <trt_pipeline/profiles.h>

#include <fstream>
#include <iostream>
#include <sstream>

namespace tp = trt_pipeline;
using Arguments = std::vector<std::string>;

namespace {

std::string slurp(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

void describe(const tp::Manifest& manifest) {
  std::cout << "name " << manifest.name << '\n';
  for (const auto* specs : {&manifest.engine.inputs, &manifest.engine.outputs}) {
    for (const tp::TensorSpec& spec : *specs) {
      std::cout << "tensor " << spec.name << ' ' << to_string(spec.dtype) << ' '
                << tp::to_string(spec.shape) << '\n';
    }
  }
  for (const std::string& name : manifest.class_names) std::cout << "class " << name << '\n';
  for (const auto& [name, steps] : manifest.preprocessing) {
    using P = tp::Preprocessing;
    std::cout << "preprocess " << name << (steps.layout == P::Layout::kNchw ? " nchw" : " nhwc")
              << (steps.resize == P::Resize::kLetterbox ? " letterbox" : " other")
              << (steps.channel_order == P::ChannelOrder::kRgb ? " rgb " : " other ")
              << steps.pad_value << ' ' << steps.scale << ' ' << steps.mean.at(2) << ' '
              << steps.std.at(2) << '\n';
  }
}

// Shapes are written x=1,3,8.
tp::Shapes parse_shapes(const Arguments& words) {
  tp::Shapes shapes;
  for (const std::string& word : words) {
    std::istringstream text(word);
    std::string name, axis;
    std::getline(text, name, '=');
    tp::Shape& shape = shapes[name];
    while (std::getline(text, axis, ',')) shape.push_back(std::stoll(axis));
  }
  return shapes;
}

// Golden cases come in pairs: the second one's outputs stand for the engine's.
void judge(const tp::Bundle& bundle) {
  const tp::Manifest& manifest = bundle.manifest();
  for (std::size_t first = 0; first < manifest.golden.size(); first += 2) {
    const tp::Golden expected = read_golden(bundle, manifest.golden[first]);
    const tp::Golden actual = read_golden(bundle, manifest.golden[first + 1]);
    for (const auto& each : compare_outputs(expected, actual.outputs, manifest.criteria)) {
      std::cout << first / 2 << '\t' << each.output << '\t' << each.problem << '\n';
    }
  }
}

// Every file must be either read or refused.
template <typename Parse>
void survive(const Arguments& files, Parse parse) {
  for (const std::string& file : files) {
    try {
      parse(slurp(file), file);
      std::cout << "read\n";
    } catch (const tp::Error& error) {
      std::cout << error.what() << '\n';
    }
  }
}

void perform(const std::string& command, const Arguments& all) {
  const std::string& path = all.at(0);
  const Arguments rest(all.begin() + 1, all.end());
  if (command == "open") {
    describe(tp::Bundle(path).manifest());
  } else if (command == "open-engine") {
    const tp::Bundle bundle(path, tp::Bundle::Verify::kEngineFiles);
    for (const std::string& name : rest) std::cout << bundle.read(name).size() << '\n';
  } else if (command == "host") {
    const tp::EngineInfo engine = tp::Bundle(path).manifest().engine;
    const tp::Backend backend = rest.at(0) == "rtx" ? tp::Backend::kRtx : tp::Backend::kTensorRt;
    auto problem = incompatibility(engine, tp::Runtime{backend, rest.at(1)});
    if (!problem) problem = incompatibility(engine, tp::Gpu{rest.at(2), std::stoi(rest.at(3))});
    std::cout << problem.value_or("");
  } else if (command == "select") {
    std::cout << select_profile(tp::Bundle(path).manifest().engine, parse_shapes(rest));
  } else if (command == "fit") {
    require_fit(tp::Bundle(path).manifest().engine, std::stoi(rest.at(0)),
                parse_shapes({rest.at(1)}));
  } else if (command == "judge") {
    judge(tp::Bundle(path));
  } else if (command == "text") {
    const tp::Manifest manifest = tp::Bundle(path).manifest();
    const tp::Tokenization& text = manifest.tokenization.value();
    std::cout << text.tokenizer << ' ' << text.max_length.value_or(0) << ' ' << text.pad_id << ' '
              << text.end_id.value_or(-1) << ' ' << text.padding_side << ' ' << text.lowercase;
    for (const auto& [name, role] : text.inputs) std::cout << ' ' << name << '=' << role;
    for (const auto& output : manifest.signature.outputs) {
      for (const std::string& piece : output.second.vocabulary) std::cout << '|' << piece;
    }
  } else if (command == "prepare") {
    const tp::Manifest manifest = tp::Bundle(path).manifest();
    const auto& [name, steps] = *manifest.preprocessing.begin();
    const tp::Array values = prepare_photo(tp::parse_npy(slurp(rest.at(0)), rest.at(0)), steps,
                                           parse_shapes({rest.at(1)}).at(name))
                                 .values;
    std::cout.write(static_cast<const char*>(values.data()),
                    static_cast<std::streamsize>(values.size_bytes()));
  } else if (command == "cast") {
    tp::Array array = tp::parse_npy(slurp(path), path);
    for (const std::string& dtype : rest) array = array.cast(tp::parse_dtype(dtype));
    std::cerr << to_string(array.dtype()) << ' ' << tp::to_string(array.shape());
    std::cout.write(static_cast<const char*>(array.data()),
                    static_cast<std::streamsize>(array.size_bytes()));
  } else if (command == "manifests") {
    survive(all, tp::parse_manifest);
  } else {
    survive(all, tp::parse_npy);
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    perform(argv[1], Arguments(argv + 2, argv + argc));
  } catch (const tp::Error& error) {
    std::cerr << error.what();
    return error.exit_code();
  }
}

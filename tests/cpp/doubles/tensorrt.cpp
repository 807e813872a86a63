// A strict stand-in for TensorRT, on the GPUs of gpu.h. Its engine answers each golden input of the
// bundle in DOUBLE_BUNDLE with the golden output.
#include <NvInferRuntime.h>

#include <algorithm>

#include "gpu.h"

namespace tp = trt_pipeline;

namespace {

bool fail(nvinfer1::IRuntime& runtime, const char* message) {
  runtime.logger.log(nvinfer1::ILogger::Severity::kERROR, message);
  runtime.logger.log(nvinfer1::ILogger::Severity::kERROR, "a consequence");
  return false;
}

void require_device(const nvinfer1::IRuntime& runtime) {
  require(runtime.device == current_device, "the engine's device is current");
}

const tp::TensorSpec* find(const std::vector<tp::TensorSpec>& specs, const std::string& name) {
  const auto found =
      std::find_if(specs.begin(), specs.end(), [&](const auto& spec) { return spec.name == name; });
  return found == specs.end() ? nullptr : &*found;
}

nvinfer1::Dims to_dims(const tp::Shape& shape) {
  nvinfer1::Dims dims{static_cast<int>(shape.size()), {}};
  std::copy(shape.begin(), shape.end(), dims.d);
  return dims;
}

}  // namespace

int getInferLibMajorVersion() { return 1; }
int getInferLibMinorVersion() { return 2; }
int getInferLibPatchVersion() { return 3; }
int getInferLibBuildVersion() { return 4; }

namespace nvinfer1 {

IRuntime* createInferRuntime(ILogger& logger) { return new IRuntime{logger, current_device}; }

IRuntime::~IRuntime() { require(engines == 0, "a runtime outlives its engines"); }

void* IRuntime::loadLibrary(const char* path) {
  return libraries.insert(std::filesystem::path(path).filename()).second ? this : nullptr;
}

ICudaEngine* IRuntime::deserializeCudaEngine(const void* plan, std::size_t bytes) {
  require_device(*this);
  const tp::Bundle bundle(std::getenv("DOUBLE_BUNDLE"));
  require(bundle.read_plan() == std::string_view(static_cast<const char*>(plan), bytes),
          "the plan is passed whole");
  const auto& plugins = bundle.manifest().engine.plugins;
  bool embeds = false;
  for (const tp::PluginLibrary& plugin : plugins) {
    embeds |= plugin.embedded;
    require(libraries.count(std::filesystem::path(plugin.path).filename()) != plugin.embedded,
            "a library is loaded before the plan, unless the plan has it");
  }
  require(host_code == embeds, "host code is allowed only if the plan has some");
  if (mode("bad_plan") && !fail(*this, "the first cause")) return nullptr;
  auto* engine = new ICudaEngine{*this, bundle.manifest()};
  for (const auto& each : bundle.manifest().golden)
    engine->cases.push_back(read_golden(bundle, each));
  ++engines;
  return engine;
}

ICudaEngine::~ICudaEngine() {
  require_device(runtime);
  require(contexts == 0, "an engine outlives its contexts");
  --runtime.engines;
}

int ICudaEngine::getNbIOTensors() const {
  return static_cast<int>(manifest.engine.inputs.size() + manifest.engine.outputs.size());
}

TensorIOMode ICudaEngine::getTensorIOMode(const char* name) const {
  if (find(manifest.engine.inputs, name)) return TensorIOMode::kINPUT;
  return find(manifest.engine.outputs, name) ? TensorIOMode::kOUTPUT : TensorIOMode::kNONE;
}

DataType ICudaEngine::getTensorDataType(const char* name) const {
  const auto* input = find(manifest.engine.inputs, name);
  const std::string dtype = to_string((input ? input : find(manifest.engine.outputs, name))->dtype);
  const std::vector<std::string> order{"bool",  "uint8",   "int8",     "int32",
                                       "int64", "float16", "bfloat16", "float32"};
  return static_cast<DataType>(std::find(order.begin(), order.end(), dtype) - order.begin());
}

bool IRuntimeCache::deserialize(const void* blob, std::size_t bytes) {
  kernels.assign(static_cast<const char*>(blob), bytes);
  require(kernels.back() == '\n', "a damaged runtime cache does not reach TensorRT");
  return true;
}

IExecutionContext* ICudaEngine::createExecutionContext(IRuntimeConfig* config) {
  require_device(runtime);
  if (mode("one_context") && contexts && !fail(runtime, "out of memory")) return nullptr;
  require(config->memory == ExecutionContextAllocationStrategy::kUSER_MANAGED,
          "a plan built with kREQUIRE_USER_ALLOCATION gets a context that takes the user's memory");
  ++contexts;
  ++contexts_made;
  auto* context = new IExecutionContext{*this, *config};
  context->compile("general\n");
  return context;
}

IExecutionContext* ICudaEngine::createExecutionContext(ExecutionContextAllocationStrategy memory) {
  static IRuntimeConfig ours{nullptr, ExecutionContextAllocationStrategy::kUSER_MANAGED}, theirs;
  return createExecutionContext(memory == ours.memory ? &ours : &theirs);
}

void IExecutionContext::compile(const std::string& kernels) const {
  if (!TRT_PIPELINE_RTX) return;
  if (config.cache && config.cache->kernels.find(kernels) != std::string::npos) return;
  ++compilations;
  if (config.cache) config.cache->kernels += kernels;
}

void IExecutionContext::setDeviceMemoryV2(void* memory, std::int64_t bytes) {
  require(bytes >= engine.getDeviceMemorySizeV2(), "there is room for the activations");
  activations = memory;
}

bool IExecutionContext::setNvtxVerbosity(ProfilingVerbosity level) {
  nvtx = level;
  return true;
}

bool IExecutionContext::isStreamCapturable(cudaStream_t stream) const {
  require(matching_case(), "shapes are set before asking about the next run");
  return stream && !mode("loop") && !mode("data_dependent");
}

IExecutionContext::~IExecutionContext() {
  require_device(engine.runtime);
  --engine.contexts;
}

bool IExecutionContext::setOptimizationProfileAsync(int number, cudaStream_t stream) {
  submit(stream, [] {});
  profile = number;
  shapes.clear();
  addresses.clear();
  return true;
}

bool IExecutionContext::setInputShape(const char* name, const Dims& dims) {
  shapes[name].assign(dims.d, dims.d + dims.nbDims);
  warm = false;
  ++changes;
  return true;
}

const tp::Golden* IExecutionContext::matching_case() const {
  for (std::size_t number = 0; number < engine.cases.size(); ++number) {
    tp::Shapes golden;
    for (const auto& [name, array] : engine.cases[number].inputs) golden[name] = array.shape();
    if (golden == shapes && engine.manifest.golden[number].profile == profile) {
      return &engine.cases[number];
    }
  }
  return nullptr;
}

int IExecutionContext::inferShapes(int, const char**) {
  return matching_case() || fail(engine.runtime, "no golden case has these shapes") ? 0 : -1;
}

Dims IExecutionContext::getTensorShape(const char* name) const {
  Dims dims = to_dims(matching_case()->outputs.at(name).shape());
  if (mode("data_dependent")) dims.d[0] = -1;
  return dims;
}

bool IExecutionContext::setTensorAddress(const char* name, void* memory) {
  addresses[name] = memory;
  return true;
}

bool IExecutionContext::setOutputAllocator(const char* name, IOutputAllocator* allocator) {
  allocators[name] = allocator;
  return true;
}

bool IExecutionContext::enqueueV3(cudaStream_t stream) {
  require_device(engine.runtime);
  const tp::Golden* golden = matching_case();
  require(golden, "shapes are set");
  if (mode("no_launch")) return fail(engine.runtime, "the first cause");
  heap.require_ours(activations);
  require(nvtx != ProfilingVerbosity::kDETAILED, "detailed NVTX markers do not slow each launch");
  // TensorRT-RTX compiles a shape's kernels in the background of that shape's first run.
  if (warm) compile(tp::to_string(shapes.begin()->second) + "\n");
  if (resolve(stream).capture) {
    require(warm, "the shapes have run once before a capture");
    require(!TRT_PIPELINE_RTX || stream == stream_of_this_thread(),
            "only TensorRT-RTX knows when its kernels are final");
    stream->invalidated = !isStreamCapturable(stream);
    if (stream->invalidated) return fail(engine.runtime, "not permitted when capturing");
  } else if (config.own_graphs && warm && isStreamCapturable(stream)) {
    require(!stream->blocking, "a capture leaves the default stream to other threads");
    ++graph_launches;
  }
  warm = true;
  submit(stream, [this, then = changes] {
    require(changes == then, "a context stays as it was when its work was recorded");
  });
  for (const auto& input : golden->inputs) heap.require_ours(addresses[input.first]);
  // Several cases may have these shapes, so the values decide once they have arrived.
  const auto asked = [this, memory = addresses]() -> const tp::Golden& {
    const auto arrived = [&](const auto& input) {
      const auto& [name, array] = input;
      if (array.shape() != shapes.at(name)) return false;
      if (!array.size()) return true;
      if (!mode("near")) return !std::memcmp(memory.at(name), array.data(), array.size_bytes());
      // Photos that were prepared in C++ may be off by a grey level.
      const auto* wanted = static_cast<const float*>(array.data());
      return std::equal(wanted, wanted + array.size(), static_cast<const float*>(memory.at(name)),
                        [](float one, float other) { return std::abs(one - other) < 1.01f / 255; });
    };
    const auto found = std::find_if(engine.cases.begin(), engine.cases.end(), [&](const auto& one) {
      return std::all_of(one.inputs.begin(), one.inputs.end(), arrived);
    });
    require(found != engine.cases.end(), "inputs arrive first");
    return *found;
  };
  // Before any output is written, since one may take an input's place.
  const auto chosen = std::make_shared<const tp::Golden*>();
  if (!mode("zeros")) submit(stream, [=] { *chosen = &asked(); });
  const auto& aliases = engine.manifest.engine.aliases;
  for (const tp::TensorSpec& spec : engine.manifest.engine.outputs) {
    for (const auto& input : golden->inputs) {
      const bool aliased = aliases.count(spec.name) && aliases.at(spec.name) == input.first;
      require(aliased == (addresses[spec.name] == addresses[input.first]),
              "an output has an input's address just if it is that input's alias");
    }
    const tp::Array answer = golden->outputs.at(spec.name).cast(spec.dtype);
    const char* name = spec.name.c_str();
    void* memory = addresses[name];
    if (mode("data_dependent")) {
      require(allocators[name], "an output of unknown shape has an allocator");
      memory =
          allocators[name]->reallocateOutputAsync(name, memory, answer.size_bytes(), 256, stream);
      if (!memory) return fail(engine.runtime, "the allocator returned null");
      allocators[name]->notifyShape(name, to_dims(answer.shape()));
    }
    heap.require_ours(memory);
    if (mode("zeros")) {
      submit(stream, [=] { std::memset(memory, 0, answer.size_bytes()); });
    } else {
      submit(stream, [=] {
        const tp::Array values = (*chosen)->outputs.at(spec.name).cast(spec.dtype);
        std::memcpy(memory, values.data(), values.size_bytes());
      });
    }
  }
  return true;
}

}  // namespace nvinfer1

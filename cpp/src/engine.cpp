#include "trt_pipeline/engine.h"

#include <dlfcn.h>

#include <iostream>
#include <map>
#include <utility>

#include "loaded_plan.h"
#include "runtime_cache.h"

namespace trt_pipeline {
namespace {

using detail::check_cuda;
using detail::check_tensorrt;
using detail::concat;
using detail::in_quotes;

thread_local std::string first_error;

class Logger final : public nvinfer1::ILogger {
 public:
  void log(Severity severity, const char* message) noexcept override {
    if (severity > Severity::kWARNING) return;
    if (severity <= Severity::kERROR && first_error.empty()) first_error = message;
    const std::lock_guard lock(mutex_);
    if (handler_) {
      handler_(message);
    } else {
      std::cerr << "TensorRT: " << message << '\n';
    }
  }

  void set_handler(std::function<void(std::string_view)> handler) {
    const std::lock_guard lock(mutex_);
    handler_ = std::move(handler);
  }

 private:
  std::mutex mutex_;
  std::function<void(std::string_view)> handler_;
};

// Never destroyed, because an Engine in a static variable logs while the process exits.
Logger& logger() {
  static auto* const instance = new Logger;
  return *instance;
}

Gpu describe_gpu(int device) {
  int count = 0;
  check_cuda(cudaGetDeviceCount(&count), "this host has no usable GPU");
  if (device < 0 || device >= count) {
    throw HostError(concat("there is no GPU ", device, ": this process sees ", count, "."));
  }
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, device), "this host has no usable GPU");
  return {properties.name, 10 * properties.major + properties.minor};
}

// Libraries stay loaded, since TensorRT's global registry may point into them.
void* open_library(const std::string& path) {
  if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_NODELETE)) return library;
  throw HostError(concat("cannot load a plugin library that the plan needs: ", dlerror(), "."));
}

void load_standard_plugins() {
  void* library = open_library(concat("libnvinfer_plugin.so.", getInferLibMajorVersion()));
  using Initialise = bool (*)(void* logger, const char* plugin_namespace);
  const auto initialise = reinterpret_cast<Initialise>(dlsym(library, "initLibNvInferPlugins"));
  check_tensorrt("TensorRT could not register its own plugins", [&] {
    return initialise && initialise(static_cast<nvinfer1::ILogger*>(&logger()), "");
  });
}

// The loader knows a library by its path, and would hand back the old code for a replaced bundle.
void require_unchanged(const std::string& path, const std::string& sha256) {
  static std::mutex mutex;
  static std::map<std::string, std::string> loaded;
  const std::lock_guard lock(mutex);
  if (loaded.emplace(path, sha256).first->second != sha256) {
    throw HostError(concat(path, " has changed since this process loaded it. Restart the process, ",
                           "or load the new bundle from another folder."));
  }
}

void load_plugins(const Bundle& bundle, nvinfer1::IRuntime& runtime) {
  const EngineInfo& info = bundle.manifest().engine;
  if (info.standard_plugins) load_standard_plugins();
  for (const PluginLibrary& plugin : info.plugins) {
    if (plugin.embedded) {
      runtime.setEngineHostCodeAllowed(true);
      continue;
    }
    const std::string path = bundle.verified_path(plugin.path).string();
    require_unchanged(path, plugin.sha256);
    // A library without either entry point has registered itself by now. The others go into this
    // runtime's own registry, so that two bundles can each bring their copy.
    void* library = open_library(path);
    if (dlsym(library, "getCreators") || dlsym(library, "getPluginCreators")) {
      check_tensorrt(concat("TensorRT refused the plugin library ", path).c_str(),
                     [&] { return runtime.getPluginRegistry().loadLibrary(path.c_str()); });
    }
  }
}

std::optional<DType> from_tensorrt(nvinfer1::DataType type) {
  using nvinfer1::DataType;
  constexpr std::pair<DataType, DType> kTypes[] = {
      {DataType::kBOOL, DType::kBool},     {DataType::kUINT8, DType::kUint8},
      {DataType::kINT8, DType::kInt8},     {DataType::kINT32, DType::kInt32},
      {DataType::kINT64, DType::kInt64},   {DataType::kHALF, DType::kFloat16},
      {DataType::kBF16, DType::kBfloat16}, {DataType::kFLOAT, DType::kFloat32}};
  for (const auto& [theirs, ours] : kTypes) {
    if (type == theirs) return ours;
  }
  return {};
}

// Buffers are sized from the manifest, which no hash covers, so it has to agree with the plan.
void require_described(const nvinfer1::ICudaEngine& engine, const Bundle& bundle) {
  const EngineInfo& info = bundle.manifest().engine;
  const auto mismatch = [&](const std::string& what) {
    return InputError(concat("the manifest in ", bundle.folder().string(),
                             " and its plan differ in ", what, ". ", detail::kRestore));
  };
  const auto require = [&](const TensorSpec& spec, nvinfer1::TensorIOMode mode) {
    const char* name = spec.name.c_str();
    if (engine.getTensorIOMode(name) != mode ||
        from_tensorrt(engine.getTensorDataType(name)) != spec.dtype) {
      throw mismatch("tensor " + in_quotes(spec.name));
    }
    if (engine.getTensorLocation(name) != nvinfer1::TensorLocation::kDEVICE) {
      throw InputError(concat("TensorRT keeps ", in_quotes(spec.name),
                              " in host memory, which this ",
                              "library does not support. Remove it with the prune pass."));
    }
  };
  if (static_cast<std::size_t>(engine.getNbIOTensors()) !=
      info.inputs.size() + info.outputs.size()) {
    throw mismatch("the number of tensors");
  }
  for (const TensorSpec& spec : info.inputs) require(spec, nvinfer1::TensorIOMode::kINPUT);
  for (const TensorSpec& spec : info.outputs) require(spec, nvinfer1::TensorIOMode::kOUTPUT);
}

}  // namespace

void detail::forget_logged_error() { first_error.clear(); }

HostError detail::tensorrt_error(const std::string& failure) {
  return HostError(first_error.empty() ? failure + "." : concat(failure, ": ", first_error));
}

void set_log_handler(std::function<void(std::string_view)> handler) {
  logger().set_handler(std::move(handler));
}

Runtime loaded_runtime() {
  return {TRT_PIPELINE_RTX ? Backend::kRtx : Backend::kTensorRt,
          concat(getInferLibMajorVersion(), ".", getInferLibMinorVersion(), ".",
                 getInferLibPatchVersion(), ".", getInferLibBuildVersion())};
}

Engine::Engine(const Bundle& bundle, int device, const std::filesystem::path& kernel_cache) {
  const EngineInfo& info = bundle.manifest().engine;
  if (const auto problem = incompatibility(info, loaded_runtime())) throw HostError(*problem);
  const Gpu gpu = describe_gpu(device);
  if (const auto problem = incompatibility(info, gpu)) throw HostError(*problem);
  const std::string bytes = bundle.read_plan();
  if (bundle.manifest().timing_only) {
    logger().log(
        Logger::Severity::kWARNING,
        "this bundle is fit only for timing: its recipe says \"samples: noise\", so on real "
        "inputs its answers may be wrong or NaN.");
  }

  const detail::DeviceScope scope(device);
  scope.require();
  plan_ = std::make_shared<detail::LoadedPlan>();
  plan_->info = info;
  plan_->device = device;
  int driver = 0;
  check_cuda(cudaDriverGetVersion(&driver), "this host has no usable GPU");
  plan_->runtime_cache = detail::runtime_cache_path(kernel_cache, info.sha256, gpu.name, driver);
  plan_->runtime.reset(check_tensorrt("TensorRT does not start on this host",
                                      [] { return nvinfer1::createInferRuntime(logger()); }));
  load_plugins(bundle, *plan_->runtime);
  plan_->engine.reset(check_tensorrt("TensorRT cannot load the plan", [&] {
    return plan_->runtime->deserializeCudaEngine(bytes.data(), bytes.size());
  }));
  require_described(*plan_->engine, bundle);
}

const EngineInfo& Engine::info() const { return plan_->info; }

}  // namespace trt_pipeline

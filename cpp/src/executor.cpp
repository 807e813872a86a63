#include "executor.h"

#include "runtime_cache.h"

namespace trt_pipeline::detail {
namespace {

constexpr auto kOurMemory = nvinfer1::ExecutionContextAllocationStrategy::kUSER_MANAGED;

nvinfer1::Dims to_dims(const Shape& shape) {
  if (shape.size() > nvinfer1::Dims::MAX_DIMS) {
    throw InputError("TensorRT takes no shape with as many axes as " + to_string(shape) + ".");
  }
  nvinfer1::Dims dims{};
  dims.nbDims = static_cast<std::int32_t>(shape.size());
  std::copy(shape.begin(), shape.end(), dims.d);
  return dims;
}

}  // namespace

#ifdef TRT_MAJOR_RTX

KernelCache::KernelCache(LoadedPlan& plan) : path_(plan.runtime_cache) {
  const std::lock_guard lock(plan.creating_context);
  owner_.reset(plan.engine->createRuntimeConfig());
  native_.reset(owner_ ? owner_->createRuntimeCache() : nullptr);
  const std::string stored = read_runtime_cache(path_);
  if (native_ && !stored.empty()) native_->deserialize(stored.data(), stored.size());
}

void KernelCache::save() const {
  const std::unique_ptr<nvinfer1::IHostMemory> bytes(native_ ? native_->serialize() : nullptr);
  if (bytes) write_runtime_cache(path_, {static_cast<const char*>(bytes->data()), bytes->size()});
}

nvinfer1::IExecutionContext* Executor::create(LoadedPlan& plan, const KernelCache& kernels,
                                              bool specialised) {
  config_.reset(plan.engine->createRuntimeConfig());
  if (!config_) return nullptr;
  config_->setExecutionContextAllocationStrategy(kOurMemory);
  if (kernels.native_) config_->setRuntimeCache(*kernels.native_);
  if (specialised) {
    config_->setDynamicShapesKernelSpecializationStrategy(
        nvinfer1::DynamicShapesKernelSpecializationStrategy::kEAGER);
  }
  return plan.engine->createExecutionContext(config_.get());
}

const char* Executor::why_not_capturable(cudaStream_t stream) const {
  return context_->isStreamCapturable(stream) ? nullptr
                                              : "TensorRT says that this engine cannot be captured";
}

#else

KernelCache::KernelCache(LoadedPlan&) {}

void KernelCache::save() const {}

nvinfer1::IExecutionContext* Executor::create(LoadedPlan& plan, const KernelCache&, bool) {
  return plan.engine->createExecutionContext(kOurMemory);
}

const char* Executor::why_not_capturable(cudaStream_t) const {
  // They cannot ask for specialised kernels, so a graph would hold the general ones for good.
  return TRT_PIPELINE_RTX ? "this library was compiled with classic TensorRT's headers" : nullptr;
}

#endif

Executor::Executor(LoadedPlan& plan, Memory& memory, const KernelCache& kernels, bool specialised)
    : memory_(memory) {
  const std::lock_guard lock(plan.creating_context);
  context_.reset(check_tensorrt("TensorRT cannot create an execution context",
                                [&] { return create(plan, kernels, specialised); }));
  context_->setDeviceMemoryV2(memory.activations.tensor.data, memory.activation_bytes);
}

void Executor::bind(const Shapes& shapes, int profile, cudaStream_t stream) {
  if (profile != profile_) {
    check_tensorrt("TensorRT cannot change profiles",
                   [&] { return context_->setOptimizationProfileAsync(profile, stream); });
    profile_ = profile;
  }
  for (auto& input : memory_.inputs) {
    const char* name = input.first.c_str();
    DeviceTensor& tensor = input.second.tensor;
    tensor.shape = shapes.at(input.first);
    check_tensorrt("TensorRT refused an input", [&] {
      return context_->setInputShape(name, to_dims(tensor.shape)) &&
             context_->setTensorAddress(name, tensor.data);
    });
  }
  // Each input may be within its range and still not fit the others, as with two batch sizes.
  forget_logged_error();
  if (context_->inferShapes(0, nullptr) != 0) {
    throw InputError(tensorrt_error("the inputs' shapes do not fit each other").what());
  }
  data_dependent_ = false;
  for (auto& [name, buffer] : memory_.outputs) bind_output(name.c_str(), buffer);
}

void Executor::bind_output(const char* name, Buffer& buffer) {
  DeviceTensor& tensor = buffer.tensor;
  tensor.shape = to_shape(context_->getTensorShape(name));
  const bool known = is_known(tensor.shape);
  data_dependent_ |= !known;
  if (known) {
    check_cuda(buffer.reserve(byte_size(tensor.dtype, tensor.shape)), "cannot allocate an output");
  }
  check_tensorrt("TensorRT refused an output's memory", [&] {
    return context_->setOutputAllocator(name, known ? nullptr : &buffer) &&
           context_->setTensorAddress(name, known ? tensor.data : nullptr);
  });
}

void Executor::enqueue(cudaStream_t stream) {
  check_tensorrt("TensorRT could not run the engine", [&] { return context_->enqueueV3(stream); });
}

CudaGraph Executor::capture() {
  // Capturing the caller's stream could fail other threads' work on the default stream.
  cudaStream_t created = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "cannot create a stream");
  const Owned<cudaStream_t> stream(created, cudaStreamDestroy);
  check_cuda(cudaStreamBeginCapture(created, cudaStreamCaptureModeThreadLocal),
             "cannot start a capture");
  forget_logged_error();
  const bool enqueued = context_->enqueueV3(created);
  cudaGraph_t recorded = nullptr;
  const cudaError_t status = cudaStreamEndCapture(created, &recorded);
  const Owned<cudaGraph_t> graph(recorded, cudaGraphDestroy);
  constexpr char kFailed[] = "the capture failed, as it does for loops and branches";
  if (!enqueued) throw tensorrt_error(kFailed);
  check_cuda(status, kFailed);
  cudaGraphExec_t executable = nullptr;
  check_cuda(cudaGraphInstantiateWithFlags(&executable, recorded, 0), "cannot make a CUDA graph");
  return {executable, cudaGraphExecDestroy};
}

}  // namespace trt_pipeline::detail

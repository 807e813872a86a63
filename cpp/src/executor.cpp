#include "executor.h"

namespace trt_pipeline::detail {
namespace {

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

Executor::Executor(LoadedPlan& plan, Memory& memory,
                   const std::function<nvinfer1::IExecutionContext*()>& create)
    : memory_(memory), aliases_(plan.info.aliases) {
  const std::lock_guard lock(plan.creating_context);
  context_.reset(check_tensorrt("TensorRT cannot create an execution context", create));
  // It would inherit the plan's kDETAILED, which slows every launch.
  context_->setNvtxVerbosity(nvinfer1::ProfilingVerbosity::kLAYER_NAMES_ONLY);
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
  if (const auto alias = aliases_.find(name); alias != aliases_.end()) {
    void* const input = memory_.inputs.at(alias->second).tensor.data;
    check_tensorrt("TensorRT refused an output's memory",
                   [&] { return context_->setTensorAddress(name, input); });
    return;
  }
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

}  // namespace trt_pipeline::detail

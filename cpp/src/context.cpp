#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>

#include "loaded_plan.h"
#include "trt_pipeline/engine.h"

namespace trt_pipeline {
namespace {

using detail::check_cuda;
using detail::check_tensorrt;
using detail::concat;
using detail::DeviceScope;
using detail::in_quotes;

Shape to_shape(const nvinfer1::Dims& dims) { return {dims.d, dims.d + std::max(dims.nbDims, 0)}; }

nvinfer1::Dims to_dims(const Shape& shape) {
  if (shape.size() > nvinfer1::Dims::MAX_DIMS) {
    throw InputError("TensorRT takes no shape with as many axes as " + to_string(shape) + ".");
  }
  nvinfer1::Dims dims{};
  dims.nbDims = static_cast<std::int32_t>(shape.size());
  std::copy(shape.begin(), shape.end(), dims.d);
  return dims;
}

bool is_known(const Shape& shape) {
  return std::all_of(shape.begin(), shape.end(), [](std::int64_t axis) { return axis >= 0; });
}

// One tensor's device memory, which only grows. TensorRT calls the two overrides for an output
// whose shape depends on the data.
class Buffer final : public nvinfer1::IOutputAllocator {
 public:
  explicit Buffer(DType dtype) : tensor{nullptr, dtype, {}} {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() override { cudaFree(tensor.data); }

  cudaError_t reserve(std::size_t bytes) noexcept {
    bytes = std::max<std::size_t>(bytes, 1);  // TensorRT wants an address even for an empty tensor
    if (bytes <= capacity_) return cudaSuccess;
    cudaFree(std::exchange(tensor.data, nullptr));  // waits for any work that still uses it
    const cudaError_t status = cudaMalloc(&tensor.data, bytes);
    capacity_ = status == cudaSuccess ? bytes : 0;
    return status;
  }

  void* reallocateOutputAsync(const char*, void*, std::uint64_t bytes, std::uint64_t alignment,
                              cudaStream_t) noexcept override {
    if (reserve(bytes) != cudaSuccess) return nullptr;
    const auto address = reinterpret_cast<std::uintptr_t>(tensor.data);
    return alignment == 0 || address % alignment == 0 ? tensor.data : nullptr;
  }

  void notifyShape(const char*, const nvinfer1::Dims& dims) noexcept override {
    tensor.shape = to_shape(dims);
  }

  DeviceTensor tensor;

 private:
  std::size_t capacity_ = 0;
};

using Buffers = std::map<std::string, Buffer>;

const DeviceTensor& find(const Buffers& buffers, const char* role, const std::string& name) {
  if (const auto found = buffers.find(name); found != buffers.end()) return found->second.tensor;
  throw InputError(concat("the engine has no ", role, " ", in_quotes(name), "."));
}

void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (bytes) check_cuda(cudaMemcpyAsync(to, from, bytes, kind, stream), "a copy failed");
}

}  // namespace

struct Context::State {
  ~State() {
    const DeviceScope scope(plan->device);
    context.reset();
    inputs.clear();
    outputs.clear();
  }

  void require_shapes() const {
    if (!shapes) throw InputError("the context has no shapes yet. Call set_shapes first.");
  }

  void bind_output(const char* name, Buffer& buffer) {
    DeviceTensor& tensor = buffer.tensor;
    const nvinfer1::Dims dims = context->getTensorShape(name);
    tensor.shape = to_shape(dims);
    const bool known = is_known(tensor.shape);
    if (known) {
      check_cuda(buffer.reserve(byte_size(tensor.dtype, tensor.shape)),
                 "cannot allocate an output");
    }
    check_tensorrt("TensorRT refused an output's memory", [&] {
      return context->setOutputAllocator(name, known ? nullptr : &buffer) &&
             context->setTensorAddress(name, known ? tensor.data : nullptr);
    });
  }

  std::shared_ptr<detail::LoadedPlan> plan;
  std::unique_ptr<nvinfer1::IExecutionContext> context;
  Buffers inputs, outputs;
  int profile = 0;
  // Empty unless every input and output is bound for them.
  std::optional<Shapes> shapes;
};

Context::Context(const Engine& engine) {
  detail::LoadedPlan& plan = *engine.plan_;
  const DeviceScope scope(plan.device);
  scope.require();
  state_ = std::make_unique<State>();
  state_->plan = engine.plan_;
  {
    const std::lock_guard lock(plan.creating_context);
    state_->context.reset(check_tensorrt("TensorRT cannot create an execution context",
                                         [&] { return plan.engine->createExecutionContext(); }));
  }
  for (const TensorSpec& spec : plan.info.inputs) {
    std::size_t bytes = 0;
    for (const Profile& profile : plan.info.profiles) {
      bytes = std::max(bytes, byte_size(spec.dtype, profile.at(spec.name).max));
    }
    Buffer& buffer = state_->inputs.try_emplace(spec.name, spec.dtype).first->second;
    check_cuda(buffer.reserve(bytes), "cannot allocate an input");
  }
  for (const TensorSpec& spec : plan.info.outputs)
    state_->outputs.try_emplace(spec.name, spec.dtype);
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

void Context::set_shapes(const Shapes& shapes, cudaStream_t stream, std::optional<int> profile) {
  State& state = *state_;
  const EngineInfo& info = state.plan->info;
  if (profile) require_fit(info, *profile, shapes);
  const int chosen = profile ? *profile : select_profile(info, shapes);
  // Setting them again would make TensorRT repeat its shape calculations.
  if (state.shapes == shapes && state.profile == chosen) return;

  const DeviceScope scope(state.plan->device);
  scope.require();
  state.shapes.reset();
  nvinfer1::IExecutionContext& context = *state.context;
  if (chosen != state.profile) {
    check_tensorrt("TensorRT cannot change profiles",
                   [&] { return context.setOptimizationProfileAsync(chosen, stream); });
    state.profile = chosen;
  }
  for (auto& input : state.inputs) {
    const char* name = input.first.c_str();
    DeviceTensor& tensor = input.second.tensor;
    tensor.shape = shapes.at(input.first);
    check_tensorrt("TensorRT refused an input", [&] {
      return context.setInputShape(name, to_dims(tensor.shape)) &&
             context.setTensorAddress(name, tensor.data);
    });
  }
  // Each input may be within its range and still not fit the others, as with two batch sizes.
  detail::forget_logged_error();
  if (context.inferShapes(0, nullptr) != 0) {
    throw InputError(detail::tensorrt_error("the inputs' shapes do not fit each other").what());
  }
  for (auto& [name, buffer] : state.outputs) state.bind_output(name.c_str(), buffer);
  state.shapes = shapes;
}

DeviceTensor Context::input(const std::string& name) const {
  state_->require_shapes();
  return find(state_->inputs, "input", name);
}

void Context::enqueue(cudaStream_t stream) {
  state_->require_shapes();
  const DeviceScope scope(state_->plan->device);
  scope.require();
  check_tensorrt("TensorRT could not run the engine",
                 [&] { return state_->context->enqueueV3(stream); });
}

DeviceTensor Context::output(const std::string& name) const {
  state_->require_shapes();
  const DeviceTensor& tensor = find(state_->outputs, "output", name);
  if (!is_known(tensor.shape)) {
    throw InputError(concat("the shape of output ", in_quotes(name),
                            " depends on the data. Call enqueue first."));
  }
  return tensor;
}

Tensors Context::run(const Tensors& inputs, cudaStream_t stream, std::optional<int> profile) {
  Shapes shapes;
  for (const auto& [name, array] : inputs) shapes.emplace(name, array.shape());
  const DeviceScope scope(state_->plan->device);
  scope.require();
  set_shapes(shapes, stream, profile);
  for (const auto& [name, array] : inputs) {
    if (const DType dtype = input(name).dtype; array.dtype() != dtype) {
      throw InputError(concat("input ", in_quotes(name), " is ", to_string(array.dtype()),
                              ", and the engine takes ", to_string(dtype), ". Cast it first."));
    }
  }

  Tensors results;
  try {
    for (const auto& [name, array] : inputs) {
      copy(input(name).data, array.data(), array.size_bytes(), cudaMemcpyHostToDevice, stream);
    }
    enqueue(stream);
    for (const TensorSpec& spec : state_->plan->info.outputs) {
      const DeviceTensor source = output(spec.name);
      Array& result = results.try_emplace(spec.name, source.dtype, source.shape).first->second;
      copy(result.data(), source.data, result.size_bytes(), cudaMemcpyDeviceToHost, stream);
    }
  } catch (...) {
    cudaStreamSynchronize(stream);  // no queued copy may outlive the arrays
    throw;
  }
  check_cuda(cudaStreamSynchronize(stream), "the engine failed on the GPU");
  return results;
}

}  // namespace trt_pipeline

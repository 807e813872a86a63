#include <algorithm>
#include <utility>

#include "launcher.h"
#include "trt_pipeline/engine.h"

namespace trt_pipeline {
namespace {

using detail::Buffers;
using detail::check_cuda;
using detail::concat;
using detail::DeviceScope;
using detail::in_quotes;

const DeviceTensor& find(const Buffers& buffers, const char* role, const std::string& name) {
  if (const auto found = buffers.find(name); found != buffers.end()) return found->second.tensor;
  throw InputError(concat("the engine has no ", role, " ", in_quotes(name), "."));
}

void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (bytes) check_cuda(cudaMemcpyAsync(to, from, bytes, kind, stream), "a copy failed");
}

Shapes shapes_of(const Tensors& inputs) {
  Shapes shapes;
  for (const auto& [name, array] : inputs) shapes.emplace(name, array.shape());
  return shapes;
}

// From host memory to host memory, once the shapes are set.
Tensors serve(Context& context, const Tensors& inputs, const std::vector<TensorSpec>& wanted,
              cudaStream_t stream) {
  for (const auto& [name, array] : inputs) {
    if (const DType dtype = context.input(name).dtype; array.dtype() != dtype) {
      throw InputError(concat("input ", in_quotes(name), " is ", to_string(array.dtype()),
                              ", and the engine takes ", to_string(dtype), ". Cast it first."));
    }
  }

  Tensors results;
  try {
    for (const auto& [name, array] : inputs) {
      copy(context.input(name).data, array.data(), array.size_bytes(), cudaMemcpyHostToDevice,
           stream);
    }
    context.enqueue(stream);
    for (const TensorSpec& spec : wanted) {
      const DeviceTensor source = context.output(spec.name);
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

}  // namespace

struct Context::State {
  ~State() {
    const DeviceScope scope(plan->device);
    launcher.reset();
    memory.reset();
  }

  void require_shapes() const {
    if (!bound) throw InputError("the context has no shapes yet. Call set_shapes first.");
  }

  std::shared_ptr<detail::LoadedPlan> plan;
  std::optional<detail::Memory> memory;
  std::unique_ptr<detail::Launcher> launcher;
  // Empty unless every input and output is bound for it.
  std::optional<detail::ShapeKey> bound;
};

Context::Context(const Engine& engine, std::size_t cuda_graphs) {
  detail::LoadedPlan& plan = *engine.plan_;
  const DeviceScope scope(plan.device);
  scope.require();
  state_ = std::make_unique<State>();
  state_->plan = engine.plan_;
  detail::Memory& memory = state_->memory.emplace();
  for (const TensorSpec& spec : plan.info.inputs) {
    std::size_t bytes = 0;
    for (const Profile& profile : plan.info.profiles) {
      bytes = std::max(bytes, byte_size(spec.dtype, profile.at(spec.name).max));
    }
    detail::Buffer& buffer = memory.inputs.try_emplace(spec.name, spec.dtype).first->second;
    check_cuda(buffer.reserve(bytes), "cannot allocate an input");
  }
  for (const TensorSpec& spec : plan.info.outputs)
    memory.outputs.try_emplace(spec.name, spec.dtype);
  memory.activation_bytes = plan.engine->getDeviceMemorySizeV2();
  check_cuda(memory.activations.reserve(static_cast<std::size_t>(memory.activation_bytes)),
             "cannot allocate the engine's working memory");
  state_->launcher = detail::make_launcher(plan, memory, cuda_graphs);
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

void Context::set_shapes(const Shapes& shapes, cudaStream_t stream, std::optional<int> profile) {
  State& state = *state_;
  const EngineInfo& info = state.plan->info;
  if (profile) require_fit(info, *profile, shapes);
  detail::ShapeKey key{profile ? *profile : select_profile(info, shapes), shapes};
  // Setting them again would make TensorRT repeat its shape calculations.
  if (state.bound == key) return;

  const DeviceScope scope(state.plan->device);
  scope.require();
  state.bound.reset();
  state.launcher->bind(shapes, key.first, stream);
  state.bound = std::move(key);
}

DeviceTensor Context::input(const std::string& name) const {
  state_->require_shapes();
  return find(state_->memory->inputs, "input", name);
}

void Context::enqueue(cudaStream_t stream) {
  State& state = *state_;
  state.require_shapes();
  const DeviceScope scope(state.plan->device);
  scope.require();
  state.launcher->enqueue(stream);
}

const std::string& Context::cuda_graph_fallback() const { return state_->launcher->fallback; }

DeviceTensor Context::output(const std::string& name) const {
  state_->require_shapes();
  const auto& aliases = state_->plan->info.aliases;
  if (const auto alias = aliases.find(name); alias != aliases.end()) return input(alias->second);
  const DeviceTensor& tensor = find(state_->memory->outputs, "output", name);
  if (!detail::is_known(tensor.shape)) {
    throw InputError(concat("the shape of output ", in_quotes(name),
                            " depends on the data. Call enqueue first."));
  }
  return tensor;
}

Tensors Context::run(const Tensors& inputs, cudaStream_t stream, std::optional<int> profile) {
  const DeviceScope scope(state_->plan->device);
  scope.require();
  set_shapes(shapes_of(inputs), stream, profile);
  return serve(*this, inputs, state_->plan->info.outputs, stream);
}

Stream::Stream(const Engine& engine) : context_(engine, 0) {
  if (engine.info().states.empty()) {
    throw InputError("this model has no state. Name its pairs under \"state\" in the recipe.");
  }
  const DeviceScope scope(context_.state_->plan->device);
  scope.require();
  detail::Memory& memory = *context_.state_->memory;
  for (const StatePair& pair : engine.info().states) {
    if (engine.info().aliases.count(pair.output)) continue;
    // The two buffers trade places, so each must hold the largest input.
    const std::size_t bytes = memory.inputs.at(pair.input).capacity();
    check_cuda(memory.outputs.at(pair.output).reserve(bytes), "cannot allocate a state");
  }
}

void Stream::start(const Tensors& inputs, cudaStream_t stream) {
  const EngineInfo& info = context_.state_->plan->info;
  std::int64_t batch = 1;
  for (const auto& [name, axis] : info.batch_axes) {
    const auto given = inputs.find(name);
    if (given != inputs.end() && axis < given->second.shape().size())
      batch = given->second.shape()[axis];
  }
  for (const StatePair& pair : info.states) {
    detail::Buffer& buffer = context_.state_->memory->inputs.at(pair.input);
    const auto is_own = [&](const TensorSpec& spec) { return spec.name == pair.input; };
    Shape& shape = buffer.tensor.shape =
        std::find_if(info.inputs.begin(), info.inputs.end(), is_own)->shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < 0) shape[axis] = axis == pair.grows_along ? 0 : batch;
    }
    check_cuda(cudaMemsetAsync(buffer.tensor.data, 0, buffer.capacity(), stream),
               "cannot reset a state");
  }
}

Tensors Stream::run(const Tensors& inputs, cudaStream_t stream) {
  Context::State& state = *context_.state_;
  const EngineInfo& info = state.plan->info;
  const DeviceScope scope(state.plan->device);
  scope.require();
  if (!started_) start(inputs, stream);
  Shapes shapes = shapes_of(inputs);
  std::vector<TensorSpec> answers = info.outputs;
  for (const StatePair& pair : info.states) {
    if (!shapes.emplace(pair.input, state.memory->inputs.at(pair.input).tensor.shape).second) {
      throw InputError(
          concat("a stream feeds its own state. Leave out ", in_quotes(pair.input), "."));
    }
    const auto is_own = [&](const TensorSpec& spec) { return spec.name == pair.output; };
    answers.erase(std::remove_if(answers.begin(), answers.end(), is_own), answers.end());
  }
  state.bound.reset();  // the addresses have changed, even if the shapes have not
  context_.set_shapes(shapes, stream);
  Tensors results = serve(context_, inputs, answers, stream);
  for (const StatePair& pair : info.states) {
    if (info.aliases.count(pair.output)) continue;
    state.memory->inputs.at(pair.input).swap(state.memory->outputs.at(pair.output));
  }
  started_ = true;
  return results;
}

}  // namespace trt_pipeline

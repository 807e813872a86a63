// Running a bundle's plan. This is the only part that needs TensorRT and CUDA.
#pragma once

#include <cuda_runtime_api.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "trt_pipeline/bundle.h"
#include "trt_pipeline/host.h"
#include "trt_pipeline/profiles.h"

namespace trt_pipeline {

namespace detail {
struct LoadedPlan;
}

// Takes TensorRT's warnings and errors, which otherwise go to stderr. TensorRT keeps one logger for
// the whole process. `handler` is called from any thread, one call at a time, and must not throw.
void set_log_handler(std::function<void(std::string_view)> handler);

// The TensorRT that this process has loaded, which need not be the one that it was compiled with.
Runtime loaded_runtime();

// A plan on one GPU. Threads may share it, and copies are cheap.
class Engine {
 public:
  // Throws HostError, before anything is loaded, if the plan is for another TensorRT or GPU.
  // TensorRT-RTX's compiled kernels are kept for the next start in the folder `kernel_cache`, by
  // default the one that trt-pipeline uses.
  explicit Engine(const Bundle& bundle, int device = 0,
                  const std::filesystem::path& kernel_cache = {});

  const EngineInfo& info() const;

 private:
  friend class Context;
  std::shared_ptr<detail::LoadedPlan> plan_;
};

// Device memory that a Context owns.
struct DeviceTensor {
  void* data;
  DType dtype;
  Shape shape;
};

// An execution context and its buffers, for one thread at a time. It keeps its engine alive.
// Work is ordered on the caller's stream, which must be on the engine's device. Synchronise before
// moving to another stream and before destroying the context.
class Context {
 public:
  // Input shapes that recur are replayed as CUDA graphs, unless `cuda_graphs` is 0. With classic
  // TensorRT that is the most shapes to get one, and the enqueue that captures waits for its
  // stream.
  explicit Context(const Engine& engine, std::size_t cuda_graphs = 8);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  // From host memory to host memory. Returns once `stream` has finished.
  Tensors run(const Tensors& inputs, cudaStream_t stream, std::optional<int> profile = {});

  // The same in steps, for data that stays on the GPU: set_shapes, fill each input, enqueue, and
  // queue whatever reads the outputs. Without `profile`, select_profile picks one.
  void set_shapes(const Shapes& shapes, cudaStream_t stream, std::optional<int> profile = {});
  // Its address is the same for the life of the context.
  DeviceTensor input(const std::string& name) const;
  void enqueue(cudaStream_t stream);
  // Valid until the next set_shapes or enqueue.
  DeviceTensor output(const std::string& name) const;

  // Why the engine is launched kernel by kernel, if a CUDA graph was wanted and cannot hold it.
  const std::string& cuda_graph_fallback() const;

 private:
  friend class Stream;
  struct State;
  std::unique_ptr<State> state_;
};

// One sequence through a model with state, which stays on the GPU. Each has a context of its own,
// so the same rules hold. The state's address changes with each step, so no CUDA graph is used.
class Stream {
 public:
  // Throws InputError if the model has no state.
  explicit Stream(const Engine& engine);

  // One step. It takes every input but the state, and gives every output but the state.
  Tensors run(const Tensors& inputs, cudaStream_t stream);
  // The next step starts a new sequence, with any batch size.
  void reset() { started_ = false; }

 private:
  void start(const Tensors& inputs, cudaStream_t stream);

  Context context_;
  bool started_ = false;
};

}  // namespace trt_pipeline

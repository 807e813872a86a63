// One of TensorRT's execution contexts.
#pragma once

#include <functional>

#include "buffer.h"

namespace trt_pipeline::detail {

// Contexts that take turns share their memory for activations, and a plan built with
// kREQUIRE_USER_ALLOCATION takes no other.
constexpr auto kOurMemory = nvinfer1::ExecutionContextAllocationStrategy::kUSER_MANAGED;

// `memory` must outlive it, and the plan's device must be current.
class Executor {
 public:
  // `create` makes a context with kOurMemory, or gives null. No other thread's runs at that time.
  Executor(LoadedPlan& plan, Memory& memory,
           const std::function<nvinfer1::IExecutionContext*()>& create);

  void bind(const Shapes& shapes, int profile, cudaStream_t stream);
  void enqueue(cudaStream_t stream);

  bool data_dependent() const { return data_dependent_; }
  nvinfer1::IExecutionContext& context() { return *context_; }

 private:
  void bind_output(const char* name, Buffer& buffer);

  Memory& memory_;
  const std::map<std::string, std::string>& aliases_;
  std::unique_ptr<nvinfer1::IExecutionContext> context_;
  int profile_ = 0;
  bool data_dependent_ = false;
};

}  // namespace trt_pipeline::detail

// One of TensorRT's execution contexts. Only executor.cpp knows how TensorRT-RTX's differ.
#pragma once

#include <type_traits>

#include "buffer.h"

namespace trt_pipeline::detail {

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;
using CudaGraph = Owned<cudaGraphExec_t>;

// The kernels that TensorRT-RTX has compiled, which start as those on disk. Each Context has its
// own, so that no thread saves what another is adding to.
class KernelCache {
 public:
  explicit KernelCache(LoadedPlan& plan);
  void save() const;

#ifdef TRT_MAJOR_RTX
 private:
  friend class Executor;
  std::filesystem::path path_;
  std::unique_ptr<nvinfer1::IRuntimeConfig> owner_;
  std::unique_ptr<nvinfer1::IRuntimeCache> native_;
#endif
};

// `memory` and `kernels` must outlive it, and the plan's device must be current.
class Executor {
 public:
  // TensorRT-RTX meets a new shape with general kernels, and swaps in special ones once they are
  // compiled. With `specialised` it waits for those.
  Executor(LoadedPlan& plan, Memory& memory, const KernelCache& kernels, bool specialised);

  void bind(const Shapes& shapes, int profile, cudaStream_t stream);
  void enqueue(cudaStream_t stream);

  bool data_dependent() const { return data_dependent_; }
  // Null if nothing is known against it.
  const char* why_not_capturable(cudaStream_t stream) const;
  // The bound shapes must have run to their end. Throws HostError if the capture fails.
  CudaGraph capture();

 private:
  nvinfer1::IExecutionContext* create(LoadedPlan& plan, const KernelCache& kernels,
                                      bool specialised);
  void bind_output(const char* name, Buffer& buffer);

  Memory& memory_;
#ifdef TRT_MAJOR_RTX
  std::unique_ptr<nvinfer1::IRuntimeConfig> config_;
#endif
  std::unique_ptr<nvinfer1::IExecutionContext> context_;
  int profile_ = 0;
  bool data_dependent_ = false;
};

}  // namespace trt_pipeline::detail

// What an Engine and its Contexts share.
#pragma once

#include <NvInferRuntime.h>

#include <memory>
#include <mutex>
#include <string>

#include "text.h"
#include "trt_pipeline/engine.h"

namespace trt_pipeline::detail {

inline void check_cuda(cudaError_t status, const char* failure) {
  if (status != cudaSuccess)
    throw HostError(concat(failure, ": ", cudaGetErrorString(status), "."));
}

// Makes a device current for one scope, and leaves the thread as it found it. Destructors need it
// too, so it throws only when asked.
class DeviceScope {
 public:
  explicit DeviceScope(int device) : status_(cudaGetDevice(&previous_)) {
    if (status_ == cudaSuccess && previous_ != device) {
      status_ = cudaSetDevice(device);
      moved_ = status_ == cudaSuccess;
    }
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    if (moved_) cudaSetDevice(previous_);
  }

  void require() const { check_cuda(status_, "cannot use the GPU"); }

 private:
  int previous_ = 0;
  cudaError_t status_;
  bool moved_ = false;
};

// TensorRT reports a failure as false or null, and gives the reason only to its logger.
void forget_logged_error();
// `failure`, then the first error logged on this thread since the one was forgotten.
HostError tensorrt_error(const std::string& failure);

template <typename Call>
auto check_tensorrt(const char* failure, Call call) {
  forget_logged_error();
  auto result = call();
  if (!result) throw tensorrt_error(failure);
  return result;
}

struct LoadedPlan {
  ~LoadedPlan() {
    const DeviceScope scope(device);
    engine.reset();
    runtime.reset();
  }

  EngineInfo info;
  int device = 0;
  std::filesystem::path runtime_cache;  // empty if there is no folder for it
  std::unique_ptr<nvinfer1::IRuntime> runtime;
  std::unique_ptr<nvinfer1::ICudaEngine> engine;
  // The only thing that threads do to the engine itself.
  std::mutex creating_context;
};

}  // namespace trt_pipeline::detail

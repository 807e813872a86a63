// Launching the engine, as a CUDA graph where one can hold it. The two TensorRTs do that so
// differently that each has a file of its own, and CMake picks the one that suits the headers.
#pragma once

#include <type_traits>

#include "buffer.h"

namespace trt_pipeline::detail {

// A profile's number, and the shape of each input.
using ShapeKey = std::pair<int, Shapes>;

// The plan's device must be current whenever one is made, used or destroyed.
class Launcher {
 public:
  virtual ~Launcher() = default;

  virtual void bind(const Shapes& shapes, int profile, cudaStream_t stream) = 0;
  virtual void enqueue(cudaStream_t stream) = 0;

  // Why the engine is launched kernel by kernel, though graphs were asked for.
  std::string fallback;
};

// `plan` and `memory` must outlive it.
std::unique_ptr<Launcher> make_launcher(LoadedPlan& plan, Memory& memory, std::size_t cuda_graphs);

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

// Non-blocking, since other threads' work on the default stream fails while a blocking stream is
// captured.
inline Owned<cudaStream_t> make_capturable_stream() {
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cannot create a stream");
  return {stream, cudaStreamDestroy};
}

// A caller who is capturing a graph of their own must get the kernels themselves.
inline bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check_cuda(cudaStreamIsCapturing(stream, &status), "cannot use the stream");
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace trt_pipeline::detail

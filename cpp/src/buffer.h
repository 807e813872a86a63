// Device memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>

#include "loaded_plan.h"

namespace trt_pipeline::detail {

inline Shape to_shape(const nvinfer1::Dims& dims) {
  return {dims.d, dims.d + std::max(dims.nbDims, 0)};
}

inline bool is_known(const Shape& shape) {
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
    ++moves;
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

  std::size_t capacity() const { return capacity_; }

  void swap(Buffer& other) noexcept {
    std::swap(tensor, other.tensor);
    std::swap(capacity_, other.capacity_);
  }

  DeviceTensor tensor;
  std::size_t moves = 0;  // how often its address has changed

 private:
  std::size_t capacity_ = 0;
};

using Buffers = std::map<std::string, Buffer>;

// All that a run reads and writes. Execution contexts that take turns share it.
struct Memory {
  Buffers inputs, outputs;
  Buffer activations{DType::kUint8};
  std::int64_t activation_bytes = 0;
};

}  // namespace trt_pipeline::detail

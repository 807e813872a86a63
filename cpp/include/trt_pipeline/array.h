// Tensors in host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace trt_pipeline {

enum class DType {
  kBool,
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kUint64,
  kInt64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
};

// Names are numpy's, such as "float32".
DType parse_dtype(std::string_view name);
std::string to_string(DType dtype);
std::size_t size_of(DType dtype);
bool is_floating(DType dtype);

using Shape = std::vector<std::int64_t>;
using Shapes = std::map<std::string, Shape>;

std::string to_string(const Shape& shape);
// Throws InputError if an axis is negative or the size overflows.
std::size_t byte_size(DType dtype, const Shape& shape);

// A dense array in row-major order.
class Array {
 public:
  // Filled with zeros.
  Array(DType dtype, Shape shape);
  // Copies `bytes` bytes, which must be exactly what the type and shape take.
  Array(DType dtype, Shape shape, const void* data, std::size_t bytes);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::size_t size() const { return bytes_.size() / size_of(dtype_); }
  std::size_t size_bytes() const { return bytes_.size(); }
  void* data() { return bytes_.data(); }
  const void* data() const { return bytes_.data(); }

  // The element at a flat index, whatever its type.
  double at(std::size_t index) const;
  // Rounds to nearest, ties to even. Throws InputError for a value that an integer type lacks.
  Array cast(DType dtype) const;

 private:
  DType dtype_;
  Shape shape_;
  std::vector<std::byte> bytes_;
};

using Tensors = std::map<std::string, Array>;

// Reads the contents of a little-endian, row-major .npy file. Errors call it `name`.
Array parse_npy(std::string_view contents, const std::string& name);

}  // namespace trt_pipeline

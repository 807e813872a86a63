#include "trt_pipeline/array.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "text.h"
#include "trt_pipeline/error.h"

namespace trt_pipeline {
namespace {

using detail::concat;

// In the order of DType.
constexpr std::string_view kNames[] = {"bool",     "uint8",   "int8",   "uint16", "int16",
                                       "uint32",   "int32",   "uint64", "int64",  "float16",
                                       "bfloat16", "float32", "float64"};

// A 16-bit IEEE-style number. C++17 has neither of the two that engines use.
template <int kFractionBits>
struct Narrow {
  static constexpr int kOne = 1 << kFractionBits;
  static constexpr int kSign = 0x8000;
  static constexpr int kInfinity = kSign - kOne;
  static constexpr int kMinExponent = 2 - (1 << (14 - kFractionBits));

  Narrow() = default;

  explicit Narrow(double value) {
    const double magnitude = std::abs(value);
    int field = std::isnan(value) ? kSign - 1 : kInfinity;
    if (std::isfinite(value)) {
      const int exponent = std::ilogb(std::max(magnitude, std::ldexp(1.0, kMinExponent)));
      // The leading one, and a fraction that rounds up, both carry into the exponent's bits.
      const double steps = std::nearbyint(std::ldexp(magnitude, kFractionBits - exponent));
      field = std::min((exponent - kMinExponent) * kOne + static_cast<int>(steps), kInfinity);
    }
    bits = static_cast<std::uint16_t>(field | (std::signbit(value) ? kSign : 0));
  }

  explicit operator double() const {
    const int field = bits & ~kSign;
    if (field > kInfinity) return std::numeric_limits<double>::quiet_NaN();
    const int shift = std::max(field / kOne - 1, 0);
    const double magnitude =
        field == kInfinity ? std::numeric_limits<double>::infinity()
                           : std::ldexp(field - shift * kOne, shift + kMinExponent - kFractionBits);
    return bits & kSign ? -magnitude : magnitude;
  }

  std::uint16_t bits;
};

// Calls `function` with a value of the type that stores `dtype`.
template <typename Function>
auto with_type(DType dtype, Function function) {
  switch (dtype) {
    case DType::kBool:
    case DType::kUint8:
      return function(std::uint8_t{});
    case DType::kInt8:
      return function(std::int8_t{});
    case DType::kUint16:
      return function(std::uint16_t{});
    case DType::kInt16:
      return function(std::int16_t{});
    case DType::kUint32:
      return function(std::uint32_t{});
    case DType::kInt32:
      return function(std::int32_t{});
    case DType::kUint64:
      return function(std::uint64_t{});
    case DType::kInt64:
      return function(std::int64_t{});
    case DType::kFloat16:
      return function(Narrow<10>{});
    case DType::kBfloat16:
      return function(Narrow<7>{});
    case DType::kFloat32:
      return function(float{});
    case DType::kFloat64:
      break;
  }
  return function(double{});
}

template <typename T>
T convert(double value, DType dtype) {
  if constexpr (std::is_integral_v<T>) {
    if (dtype == DType::kBool) return value != 0;
    value = std::nearbyint(value);
    const double end = std::ldexp(1.0, std::numeric_limits<T>::digits);
    if (!(value < end && value >= (std::is_signed_v<T> ? -end : 0))) {
      throw InputError(concat(value, " does not fit ", to_string(dtype), "."));
    }
  }
  return static_cast<T>(value);
}

}  // namespace

DType parse_dtype(std::string_view name) {
  const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
  if (found == std::end(kNames)) {
    throw InputError(concat("tensors of type \"", name, "\" are not supported."));
  }
  return static_cast<DType>(found - std::begin(kNames));
}

std::string to_string(DType dtype) { return std::string(kNames[static_cast<int>(dtype)]); }

std::size_t size_of(DType dtype) {
  return with_type(dtype, [](auto value) { return sizeof value; });
}

bool is_floating(DType dtype) {
  return with_type(dtype, [](auto value) { return !std::is_integral_v<decltype(value)>; });
}

std::string to_string(const Shape& shape) { return "[" + detail::join(shape, ",") + "]"; }

std::size_t byte_size(DType dtype, const Shape& shape) {
  // Empty axes are left out of `bound`, so that no product of axes can overflow either.
  auto bound = static_cast<std::int64_t>(size_of(dtype));
  bool empty = false;
  for (const std::int64_t axis : shape) {
    if (axis < 0 || axis > std::numeric_limits<std::ptrdiff_t>::max() / bound) {
      throw InputError("no array can have the shape " + to_string(shape) + ".");
    }
    bound *= std::max<std::int64_t>(axis, 1);
    empty |= axis == 0;
  }
  return empty ? 0 : static_cast<std::size_t>(bound);
}

Array::Array(DType dtype, Shape shape)
    : dtype_(dtype), shape_(std::move(shape)), bytes_(byte_size(dtype, shape_)) {}

Array::Array(DType dtype, Shape shape, const void* data, std::size_t bytes)
    : dtype_(dtype), shape_(std::move(shape)) {
  if (const std::size_t needed = byte_size(dtype, shape_); bytes != needed) {
    throw InputError(concat(to_string(dtype), " ", to_string(shape_), " takes ", needed,
                            " bytes, not ", bytes, "."));
  }
  const auto* first = static_cast<const std::byte*>(data);
  bytes_.assign(first, first + bytes);
}

double Array::at(std::size_t index) const {
  return with_type(dtype_, [&](auto value) {
    if (index >= bytes_.size() / sizeof value) {
      throw InputError(
          concat("an array of shape ", to_string(shape_), " has no element ", index, "."));
    }
    std::memcpy(&value, bytes_.data() + index * sizeof value, sizeof value);
    return static_cast<double>(value);
  });
}

Array Array::cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  Array result(dtype, shape_);
  with_type(dtype, [&](auto value) {
    for (std::size_t index = 0, count = size(); index < count; ++index) {
      value = convert<decltype(value)>(at(index), dtype);
      std::memcpy(result.bytes_.data() + index * sizeof value, &value, sizeof value);
    }
  });
  return result;
}

}  // namespace trt_pipeline

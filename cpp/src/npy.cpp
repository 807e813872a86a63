// A .npy file is a magic string, a version, a header's length, a Python dict as that header, and
// then the data.
#include <charconv>

#include "text.h"
#include "trt_pipeline/array.h"
#include "trt_pipeline/error.h"

namespace trt_pipeline {
namespace {

using detail::concat;

std::string_view take(std::string_view& rest, std::size_t count) {
  if (count > rest.size()) throw InputError("it is cut short.");
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

std::string_view take_header(std::string_view& rest) {
  if (take(rest, 6) != "\x93NUMPY") throw InputError("it does not start as one.");
  const int version = take(rest, 2)[0];
  if (version < 1 || version > 3) throw InputError(concat("its version is ", version, "."));
  std::size_t length = 0;
  int shift = 0;
  for (const char byte : take(rest, version == 1 ? 2 : 4)) {
    length |= std::size_t{static_cast<unsigned char>(byte)} << shift;
    shift += 8;
  }
  return take(rest, length);
}

// The text between `start` and the next `end`.
std::string_view field(std::string_view header, std::string_view start, char end) {
  const std::size_t first = header.find(start);
  const std::size_t last = first == header.npos ? first : header.find(end, first + start.size());
  if (last == header.npos) throw InputError(concat("its header lacks ", start, "...", end, "."));
  return header.substr(first + start.size(), last - first - start.size());
}

DType read_dtype(std::string_view code) {
  static constexpr std::pair<std::string_view, DType> kCodes[] = {
      {"|b1", DType::kBool},    {"|u1", DType::kUint8},   {"|i1", DType::kInt8},
      {"<u2", DType::kUint16},  {"<i2", DType::kInt16},   {"<u4", DType::kUint32},
      {"<i4", DType::kInt32},   {"<u8", DType::kUint64},  {"<i8", DType::kInt64},
      {"<f2", DType::kFloat16}, {"<f4", DType::kFloat32}, {"<f8", DType::kFloat64}};
  for (const auto& [known, dtype] : kCodes) {
    if (code == known) return dtype;
  }
  throw InputError(concat("its type, ", code, ", is not a little-endian real number."));
}

Shape read_shape(std::string_view text) {
  Shape shape;
  for (std::size_t at = 0; (at = text.find_first_not_of(", ", at)) != text.npos;) {
    const auto [end, error] =
        std::from_chars(text.data() + at, text.data() + text.size(), shape.emplace_back());
    if (error != std::errc()) throw InputError(concat("its shape is (", text, ")."));
    at = static_cast<std::size_t>(end - text.data());
  }
  return shape;
}

}  // namespace

Array parse_npy(std::string_view contents, const std::string& name) try {
  const std::string_view header = take_header(contents);
  if (field(header, "'fortran_order': ", ',') != "False") throw InputError("it is column-major.");
  return Array(read_dtype(field(header, "'descr': '", '\'')),
               read_shape(field(header, "'shape': (", ')')), contents.data(), contents.size());
} catch (const InputError& error) {
  throw InputError(concat("cannot read ", name, " as a .npy file: ", error.what()));
}

}  // namespace trt_pipeline

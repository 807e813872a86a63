#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "judge.h"
#include "text.h"

namespace trt_pipeline::detail {
namespace {

struct Metrics {
  std::optional<double> relative, absolute, cosine, agreement;
};

// By the time this is used, infinities are known to agree.
double finite(double value) { return std::isinf(value) ? 0 : value; }

std::string incomparable(const Array& expected, const Array& actual) {
  if (expected.shape() != actual.shape()) {
    return concat("its shape is ", to_string(actual.shape()), ", not ",
                  to_string(expected.shape()));
  }
  if (!is_floating(expected.dtype())) return {};
  const std::size_t size = expected.size();
  std::size_t nans = 0, infinities = 0;
  for (std::size_t index = 0; index < size; ++index) {
    const double wanted = expected.at(index), got = actual.at(index);
    if (std::isnan(wanted)) {
      return "the oracle's own output has NaN, so the model fails on these samples";
    }
    nans += std::isnan(got);
    infinities += (std::isinf(wanted) || std::isinf(got)) && wanted != got;
  }
  if (nans) return concat(nans, " of its ", size, " values are NaN");
  if (infinities)
    return concat(infinities, " of its ", size, " values are infinite on one side only");
  return {};
}

double share(std::size_t part, std::size_t whole) {
  return whole ? static_cast<double>(part) / static_cast<double>(whole) : 1;
}

Metrics integer_metrics(const Array& expected, const Array& actual, const Tolerance& tolerance) {
  const bool lenient = tolerance.absolute && expected.dtype() != DType::kBool;
  const std::size_t size = expected.size(), width = size_of(expected.dtype());
  const auto bytes = [&](const Array& array, std::size_t index) {
    return static_cast<const char*>(array.data()) + index * width;
  };
  std::size_t agreeing = 0;
  for (std::size_t index = 0; index < size; ++index) {
    if (!lenient && expected.dtype() == actual.dtype()) {  // a double cannot hold every int64
      agreeing += std::memcmp(bytes(expected, index), bytes(actual, index), width) == 0;
    } else {
      const double error = std::abs(expected.at(index) - actual.at(index));
      agreeing += error <= (lenient ? *tolerance.absolute : 0);
    }
  }
  return {{}, {}, {}, share(agreeing, size)};
}

using Row = std::vector<double>;

double cosine(const Row& wanted, const Row& got) {
  double product = 0, wanted_squares = 0, got_squares = 0;
  bool all_zero = true;
  for (std::size_t column = 0; column < wanted.size(); ++column) {
    const double first = finite(wanted[column]), second = finite(got[column]);
    product += first * second;
    wanted_squares += first * first;
    got_squares += second * second;
    all_zero &= first == 0 && second == 0;
  }
  const double lengths = std::sqrt(wanted_squares) * std::sqrt(got_squares);
  return all_zero ? 1 : product / (lengths > 0 ? lengths : 1);
}

// How many of `got`'s top k the oracle also ranks that high. Exact ties count as agreeing.
std::size_t agreeing_in_top(const Row& wanted, const Row& got, std::size_t k) {
  const auto last = static_cast<std::ptrdiff_t>(k) - 1;
  Row ranked = wanted;
  std::nth_element(ranked.begin(), ranked.begin() + last, ranked.end(), std::greater<>());
  std::vector<std::size_t> columns(got.size());
  std::iota(columns.begin(), columns.end(), 0);
  std::nth_element(columns.begin(), columns.begin() + last, columns.end(), [&](auto a, auto b) {
    return std::pair(got[a], wanted[a]) > std::pair(got[b], wanted[b]);
  });
  std::size_t agreeing = 0;
  for (std::size_t rank = 0; rank < k; ++rank) agreeing += wanted[columns[rank]] >= ranked[k - 1];
  return agreeing;
}

// Relative L2 and largest absolute error.
Metrics distances(const Array& expected, const Array& actual) {
  // Masks are filled with this or less. Each chunk's lowest value is taken to be its filling.
  constexpr double kFill = -1e4;
  constexpr std::size_t kChunk = 1 << 20;
  double error = 0, norm = 0, largest = 0;
  for (std::size_t start = 0, size = expected.size(); start < size; start += kChunk) {
    Row wanted(std::min(kChunk, size - start));
    for (std::size_t at = 0; at < wanted.size(); ++at) wanted[at] = finite(expected.at(start + at));
    const double lowest = *std::min_element(wanted.begin(), wanted.end());
    for (std::size_t at = 0; at < wanted.size(); ++at) {
      const double difference = finite(actual.at(start + at)) - wanted[at];
      // Masked logits that agree would swell the norm until no error in the others could show.
      const bool masked = lowest <= kFill && wanted[at] == lowest && difference == 0;
      norm += masked ? 0 : wanted[at] * wanted[at];
      error += difference * difference;
      largest = std::max(largest, std::abs(difference));
    }
  }
  // Against all zeros nothing is relative, so the error counts as it is.
  return {std::sqrt(error / (norm > 0 ? norm : 1)), largest, {}, {}};
}

Metrics float_metrics(const Array& expected, const Array& actual, const Tolerance& tolerance) {
  Metrics metrics = distances(expected, actual);
  const std::size_t size = expected.size();
  if (size == 0 || !(tolerance.cosine || tolerance.top_k)) return metrics;
  const auto width =
      static_cast<std::size_t>(expected.shape().empty() ? 1 : expected.shape().back());
  const std::size_t k = std::min(tolerance.top_k.value_or(0), width);
  double worst_cosine = 1;
  std::size_t agreeing = 0;
  Row wanted(width), got(width);
  for (std::size_t start = 0; start < size; start += width) {
    for (std::size_t column = 0; column < width; ++column) {
      wanted[column] = expected.at(start + column);
      got[column] = actual.at(start + column);
    }
    const double similarity = cosine(wanted, got);
    if (std::isnan(similarity) || similarity < worst_cosine) worst_cosine = similarity;
    if (k) agreeing += agreeing_in_top(wanted, got, k);
  }
  metrics.cosine = worst_cosine;
  metrics.agreement = share(agreeing, size / width * k);
  return metrics;
}

}  // namespace

std::string compare_arrays(const Array& expected, const Array& actual, const Tolerance& tolerance) {
  if (std::string problem = incomparable(expected, actual); !problem.empty()) return problem;
  const Metrics metrics = is_floating(expected.dtype())
                              ? float_metrics(expected, actual, tolerance)
                              : integer_metrics(expected, actual, tolerance);
  std::vector<std::string> problems;
  const auto hold = [&](const char* label, std::optional<double> value, std::optional<double> limit,
                        int sign) {
    if (value && limit && !(sign * *value <= sign * *limit)) {
      problems.push_back(
          concat(label, " is ", *value, sign > 0 ? ", over" : ", under", " the limit of ", *limit));
    }
  };
  hold("relative error", metrics.relative, tolerance.relative, 1);
  hold("absolute error", metrics.absolute, tolerance.absolute, 1);
  hold("cosine similarity", metrics.cosine, tolerance.cosine, -1);
  hold("agreement", metrics.agreement, tolerance.agreement, -1);
  return join(problems, "; ");
}

}  // namespace trt_pipeline::detail

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "judge.h"
#include "text.h"

namespace trt_pipeline::detail {
namespace {

constexpr auto kSimilarity = Measure::Sense::kSimilarity;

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
      return "the reference's own output has NaN, so the model fails on these samples";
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

double integer_agreement(const Array& expected, const Array& actual, const Tolerance& tolerance) {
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
  return share(agreeing, size);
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

// How many of `got`'s top k the reference also ranks that high. Exact ties count as agreeing.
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
std::pair<double, double> distances(const Array& expected, const Array& actual) {
  // Each chunk's lowest value is taken to be its filling.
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
  return {std::sqrt(error / (norm > 0 ? norm : 1)), largest};
}

// Calls `visit` with each row of `width` elements from both sides.
template <typename Visit>
void for_each_row(const Array& expected, const Array& actual, std::size_t width, Visit visit) {
  Row wanted(width), got(width);
  for (std::size_t start = 0; start < expected.size(); start += width) {
    for (std::size_t column = 0; column < width; ++column) {
      wanted[column] = expected.at(start + column);
      got[column] = actual.at(start + column);
    }
    visit(wanted, got);
  }
}

double worst_cosine(const Array& expected, const Array& actual, std::size_t width) {
  double worst = 1;
  for_each_row(expected, actual, width, [&](const Row& wanted, const Row& got) {
    const double similarity = cosine(wanted, got);
    if (std::isnan(similarity) || similarity < worst) worst = similarity;
  });
  return worst;
}

double top_k_agreement(const Array& expected, const Array& actual, std::size_t width,
                       std::size_t k) {
  std::size_t agreeing = 0;
  for_each_row(expected, actual, width, [&](const Row& wanted, const Row& got) {
    agreeing += agreeing_in_top(wanted, got, k);
  });
  return share(agreeing, expected.size() / width * k);
}

// `tolerance`, with what its limit on the relative error asks of the measures that have none.
Tolerance with_implied_limits(Tolerance tolerance, const OutputKind& kind) {
  if (!tolerance.relative) return tolerance;
  const double relative = *tolerance.relative;
  if (!tolerance.column && kind.columns) {
    tolerance.column = relative * std::max(2.0, std::log2(kind.columns));
  }
  if (!tolerance.top_class && !tolerance.top_k) tolerance.top_class = 1;
  if (!tolerance.cosine && kind.kind == "embedding") {
    tolerance.cosine = 1 - 2 * std::pow(std::max(relative, 1e-6), 2);
  }
  return tolerance;
}

std::vector<Measure> float_measures(const Array& expected, const Array& actual,
                                    const Tolerance& limits, const OutputKind& kind) {
  const auto [relative, absolute] = distances(expected, actual);
  std::vector<Measure> measures{{"relative error", relative, limits.relative}};
  const Shape& shape = expected.shape();
  const std::size_t size = expected.size(), axis = kind.column_axis.value_or(shape.size());
  if (size && axis < shape.size() && static_cast<std::size_t>(shape[axis]) == kind.columns) {
    measures.push_back(
        {"worst column's error", worst_column_error(expected, actual, kind), limits.column});
  }
  measures.push_back({"absolute error", absolute, limits.absolute});
  if (!size) return measures;

  const auto width = static_cast<std::size_t>(shape.empty() ? 1 : shape.back());
  const std::size_t sample = size / static_cast<std::size_t>(shape.empty() ? 1 : shape.front());
  if (limits.cosine) {
    const double value = worst_cosine(expected, actual, kind.kind == "embedding" ? sample : width);
    measures.push_back({"cosine similarity", value, limits.cosine, kSimilarity});
  }
  if (const std::size_t k = std::min(limits.top_k.value_or(0), width)) {
    const double value = top_k_agreement(expected, actual, width, k);
    measures.push_back({"agreement", value, limits.agreement, kSimilarity});
  }
  if (kind.kind == "classes" && !shape.empty()) {
    const double tie = limits.relative > 0.0 ? *limits.relative : 1e-2;
    const double value = top_classes_kept(expected, actual, tie, kind.lead);
    measures.push_back({"share of top classes kept", value, limits.top_class, kSimilarity});
  }
  if (kind.kind == "raw_head") {
    const std::vector<Measure> decoded = measure_raw_head(expected, actual, kind, limits.relative);
    measures.insert(measures.end(), decoded.begin(), decoded.end());
  }
  return measures;
}

}  // namespace

Measured measure_tensor(const std::string& name, const Array& expected, const Array& actual,
                        const Tolerance& tolerance, const OutputKind& kind) {
  Measured result{name, incomparable(expected, actual)};
  if (!result.problem.empty()) return result;
  if (is_floating(expected.dtype())) {
    result.measures = float_measures(expected, actual, with_implied_limits(tolerance, kind), kind);
  } else {
    const double value = integer_agreement(expected, actual, tolerance);
    result.measures = {{"agreement", value, tolerance.agreement, kSimilarity}};
  }
  return result;
}

}  // namespace trt_pipeline::detail

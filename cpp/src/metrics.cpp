#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <utility>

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

// Each real element of an integer output, as an answer whose class is its value.
std::vector<Answer> integer_answers(const Array& expected, const Array& actual, const Flags& real,
                                    const Tolerance& tolerance) {
  const bool lenient = tolerance.absolute && expected.dtype() != DType::kBool;
  const std::size_t width = size_of(expected.dtype());
  const auto bytes = [&](const Array& array, std::size_t index) {
    return static_cast<const char*>(array.data()) + index * width;
  };
  std::vector<Answer> answers;
  for (std::size_t index = 0; index < expected.size(); ++index) {
    if (!real[index]) continue;
    const double error = std::abs(expected.at(index) - actual.at(index));
    // A double cannot hold every int64.
    const bool lost = !lenient && expected.dtype() == actual.dtype()
                          ? std::memcmp(bytes(expected, index), bytes(actual, index), width) != 0
                          : !(error <= (lenient ? *tolerance.absolute : 0));
    answers.push_back({expected.at(index), lost, lost});
  }
  return answers;
}

double share_kept(const std::vector<Answer>& answers) {
  std::size_t kept = 0;
  for (const Answer& answer : answers) kept += !answer.lost;
  return share(kept, answers.size());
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

double top_k_agreement(const Array& expected, const Array& actual, const Flags& real,
                       std::size_t width, std::size_t k) {
  std::size_t agreeing = 0, rows = 0;
  auto flags = real.begin();
  for_each_row(expected, actual, width, [&](const Row& wanted, const Row& got) {
    const auto first = std::exchange(flags, flags + static_cast<std::ptrdiff_t>(width));
    if (std::find(first, flags, true) == flags) return;
    agreeing += agreeing_in_top(wanted, got, k);
    ++rows;
  });
  return share(agreeing, rows * k);
}

// `tolerance`, with what its limit on the relative error asks of the measures that have none.
Tolerance with_implied_limits(Tolerance tolerance, const OutputKind& kind) {
  if (!tolerance.relative) return tolerance;
  const double relative = *tolerance.relative;
  if (!tolerance.column && kind.columns) {
    tolerance.column = relative * std::max(2.0, std::log2(kind.columns));
  }
  if (!tolerance.top_class && kind.kind == "classes") tolerance.top_class = 1;
  if (!tolerance.cosine && kind.kind == "embedding") {
    tolerance.cosine = 1 - 2 * std::pow(std::max(relative, 1e-6), 2);
  }
  return tolerance;
}

// The number of elements in `shape` from `axis` on.
std::size_t elements_from(const Shape& shape, std::size_t axis) {
  std::size_t count = 1;
  for (; axis < shape.size(); ++axis) count *= static_cast<std::size_t>(shape[axis]);
  return count;
}

std::vector<Measure> errors(const Array& expected, const Array& actual, const Tolerance& limits,
                            const OutputKind& kind) {
  const auto [relative, absolute] = distances(expected, actual);
  std::vector<Measure> measures{{"relative error", relative, limits.relative}};
  const Shape& shape = expected.shape();
  const std::size_t size = expected.size(), axis = kind.column_axis.value_or(shape.size());
  if (size && axis < shape.size() && static_cast<std::size_t>(shape[axis]) == kind.columns) {
    measures.push_back(
        {"worst column's error", worst_column_error(expected, actual, kind), limits.column});
  }
  measures.push_back({"absolute error", absolute, limits.absolute});
  return measures;
}

std::vector<Measure> integer_counts(const Array& expected, const Array& actual, const Flags& real,
                                    const Tolerance& limits, const OutputKind& kind) {
  const std::vector<Answer> answers = integer_answers(expected, actual, real, limits);
  std::vector<Measure> measures{{"agreement", share_kept(answers), limits.agreement, kSimilarity}};
  if (kind.kind == "label_map" && limits.agreement < 1 && (!limits.absolute || limits.each_class)) {
    measures.push_back(
        worst_class(answers, elements_from(expected.shape(), 1), limits.agreement, limits));
  }
  return measures;
}

std::vector<Measure> float_counts(const Array& expected, const Array& actual, const Flags& real,
                                  const Tolerance& limits, const OutputKind& kind) {
  const Shape& shape = expected.shape();
  std::vector<Measure> measures;
  if (!expected.size()) return measures;
  if (kind.kind == "transcript" && shape.size() == 3) {
    const double kept = share_of_text_kept(expected, actual, kind, near_tie(limits));
    return {{"share of the text kept", kept, limits.agreement, kSimilarity}};
  }
  const auto width = static_cast<std::size_t>(shape.empty() ? 1 : shape.back());
  if (const std::size_t k = std::min(limits.top_k.value_or(0), width)) {
    const double value = top_k_agreement(expected, actual, real, width, k);
    measures.push_back({"agreement", value, limits.agreement, kSimilarity});
  }
  const std::size_t axis = kind.class_axis.value_or(shape.size());
  const bool is_map =
      (kind.kind == "label_map" || kind.kind == "tokens" || kind.kind == "next_token") &&
      axis < shape.size();
  if (!is_map && (kind.kind != "classes" || shape.empty())) return measures;

  const std::size_t sample = elements_from(shape, 1);
  const std::size_t classes = is_map ? static_cast<std::size_t>(shape[axis]) : sample;
  const std::vector<Answer> answers =
      top_classes(expected, actual, real, classes, is_map ? elements_from(shape, axis + 1) : 1,
                  near_tie(limits), kind.lead);
  if (is_map) {
    measures.push_back(
        worst_class(answers, sample / classes, limits.top_class.value_or(1), limits));
  }
  measures.push_back(
      {"share of top classes kept", share_kept(answers), limits.top_class, kSimilarity});
  return measures;
}

Array without_padding(Array values, const Flags& real) {
  const std::size_t width = size_of(values.dtype());
  for (std::size_t at = 0; at < real.size(); ++at) {
    if (!real[at]) std::memset(static_cast<char*>(values.data()) + at * width, 0, width);
  }
  return values;
}

// `mask` stretched to `shape`, or nothing if it does not fit.
std::optional<Flags> broadcast(const Array& mask, const Shape& shape) {
  const auto fits = [](auto own, auto size) { return own == 1 || own == size; };
  if (!std::equal(mask.shape().begin(), mask.shape().end(), shape.begin(), shape.end(), fits)) {
    return std::nullopt;
  }
  Flags flags(elements_from(shape, 0));
  for (std::size_t at = 0; at < flags.size(); ++at) {
    std::size_t index = 0, rest = at, stride = 1;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      const auto own = static_cast<std::size_t>(mask.shape()[axis]);
      index += rest % own * stride;
      rest /= static_cast<std::size_t>(shape[axis]);
      stride *= own;
    }
    flags[at] = mask.at(index) != 0;
  }
  return flags;
}

// `actual`, with the reference's class wherever that nearly ties with another.
Array without_near_ties(const Array& expected, Array actual, const Array& margins, double tie) {
  const std::size_t width = size_of(actual.dtype());
  for (std::size_t at = 0; at < actual.size(); ++at) {
    if (margins.at(at) > static_cast<float>(tie)) continue;
    std::memcpy(static_cast<char*>(actual.data()) + at * width,
                static_cast<const char*>(expected.data()) + at * width, width);
  }
  return actual;
}

double root_mean_square_error(const Array& expected, const Array& actual) {
  double total = 0;
  for (std::size_t at = 0; at < expected.size(); ++at) {
    total += std::pow(actual.at(at) - expected.at(at), 2);
  }
  return std::sqrt(total / static_cast<double>(expected.size()));
}

Row softmax(Row scores) {
  const double top = *std::max_element(scores.begin(), scores.end());
  for (double& score : scores) score = std::exp(score - top);
  const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (double& score : scores) score /= total;
  return scores;
}

double probability_moved(const Array& expected, const Array& actual) {
  double worst = 0;
  const std::size_t width = extent(expected, expected.shape().size() - 1);
  for_each_row(expected, actual, width, [&](const Row& wanted, const Row& got) {
    const Row before = softmax(wanted), after = softmax(got);
    double moved = 0;
    for (std::size_t at = 0; at < width; ++at) moved += std::abs(after[at] - before[at]) / 2;
    worst = std::max(worst, moved);
  });
  return worst;
}

void append(std::vector<Measure>& measures, const std::vector<Measure>& more) {
  measures.insert(measures.end(), more.begin(), more.end());
}

// Takes each measure of the real tokens that is worse than the whole output's. Padding has no
// class.
void take_worse(std::vector<Measure>& whole, const std::vector<Measure>& apart) {
  for (Measure& measure : whole) {
    for (const Measure& own : apart) {
      const bool worse =
          own.sense == kSimilarity ? own.value < measure.value : own.value > measure.value;
      if (own.label == measure.label && (worse || own.label == kWorstClass)) measure = own;
    }
  }
}

}  // namespace

Measured measure_tensor(const std::string& name, const Array& expected, const Array& actual,
                        const Tolerance& tolerance, const OutputKind& kind, const Beside& beside) {
  Measured result{name, incomparable(expected, actual)};
  if (!result.problem.empty()) return result;
  const Shape& shape = expected.shape();
  if (beside.margins && beside.margins->shape() == shape && expected.dtype() == actual.dtype()) {
    const Array excused = without_near_ties(expected, actual, *beside.margins, near_tie(tolerance));
    return measure_tensor(name, expected, excused, tolerance, kind,
                          {beside.real_tokens, nullptr, nullptr});
  }
  const Tolerance limits = with_implied_limits(tolerance, kind);
  const bool floating = is_floating(expected.dtype());
  const auto counts = floating ? float_counts : integer_counts;
  std::vector<Measure>& measures = result.measures;

  if (floating) measures = errors(expected, actual, limits, kind);
  if (floating && expected.size() && limits.cosine) {
    const std::size_t axis = kind.kind == "embedding" || shape.empty() ? 1 : shape.size() - 1;
    const double value = worst_cosine(expected, actual, elements_from(shape, axis));
    measures.push_back({"cosine similarity", value, limits.cosine, kSimilarity});
  }
  append(measures, counts(expected, actual, Flags(expected.size(), true), limits, kind));
  if (floating && kind.kind == "raw_head") {
    append(measures, measure_raw_head(expected, actual, kind, limits.relative));
  }
  if (floating && expected.size() && kind.kind == "picture") {
    const auto limit = limits.relative ? std::optional(10 * *limits.relative) : std::nullopt;
    measures.push_back({"worst patch's error", worst_patch_error(expected, actual, kind), limit});
  }
  if (floating && expected.size() && !shape.empty() && kind.kind == "next_token") {
    const auto limit = limits.relative ? std::optional(5 * *limits.relative) : std::nullopt;
    measures.push_back({"probability moved", probability_moved(expected, actual), limit});
  }
  if (floating && expected.size() && kind.kind == "score") {
    if (kind.spread > 0) measures[0].value = root_mean_square_error(expected, actual) / kind.spread;
    if (beside.queries && beside.queries->size() == expected.size()) {
      const double kept =
          share_in_order(expected, actual, *beside.queries, near_tie(limits) * kind.spread);
      measures.push_back(
          {"share of a query's pairs in order", kept, limits.agreement, kSimilarity});
    }
  }
  if (!beside.real_tokens) return result;

  const std::optional<Flags> real = broadcast(*beside.real_tokens, shape);
  if (!real) return {name, "the golden mask of its real tokens has another shape"};
  take_worse(measures, counts(expected, actual, *real, limits, kind));
  if (floating) {
    take_worse(measures, errors(without_padding(expected, *real), without_padding(actual, *real),
                                limits, kind));
  }
  return result;
}

}  // namespace trt_pipeline::detail

// The measures of tasks/columns.py, top_class.py, tally.py, label_map.py and raw_head.py.
#include <map>
#include <numeric>

#include "judge.h"
#include "text.h"

namespace trt_pipeline::detail {
namespace {

// One image of a raw YOLO head.
struct Head {
  float channel(std::size_t row, std::size_t number) const {
    const std::size_t within = kind.channel_axis == 2 ? row * extent(values, 2) + number
                                                      : number * extent(values, 2) + row;
    return static_cast<float>(values.at(slot * extent(values, 1) * extent(values, 2) + within));
  }

  float score(std::size_t row, std::size_t label) const {
    return kind.objectness ? channel(row, 5 + label) * channel(row, 4) : channel(row, 4 + label);
  }

  Box box(std::size_t row) const {
    const auto [x, y, width, height] =
        Box{channel(row, 0), channel(row, 1), channel(row, 2), channel(row, 3)};
    if (kind.box_format != "centre") return {x, y, width, height};
    return {x - width / 2, y - height / 2, x + width / 2, y + height / 2};
  }

  const Array& values;
  const OutputKind& kind;
  std::size_t slot;
};

}  // namespace

double box_shift(const Box& expected, const Box& actual) {
  double worst = 0;
  for (std::size_t corner = 0; corner < 4; ++corner) {
    const float side = std::abs(expected[corner % 2 + 2] - expected[corner % 2]);
    if (side > 0) worst = std::fmax(worst, std::abs(expected[corner] - actual[corner]) / side);
  }
  return worst;
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

double worst_column_error(const Array& expected, const Array& actual, const OutputKind& kind) {
  const std::size_t size = expected.size(), count = kind.columns, rank = expected.shape().size();
  std::size_t stride = 1;
  for (std::size_t axis = *kind.column_axis + 1; axis < rank; ++axis)
    stride *= extent(expected, axis);
  std::vector<double> errors(count), sizes(count);
  // Each sample's lowest value is taken to be its filling.
  for (std::size_t step = rank > 2 ? size / extent(expected, 0) : size, start = 0; start < size;
       start += step) {
    double lowest = 0;
    for (std::size_t at = start; at < start + step; ++at) {
      lowest = std::min(lowest, finite(expected.at(at)));
    }
    for (std::size_t at = start; at < start + step; ++at) {
      const double wanted = finite(expected.at(at)), difference = finite(actual.at(at)) - wanted;
      const bool masked = lowest <= kFill && wanted == lowest && difference == 0;
      sizes[at / stride % count] += masked ? 0 : wanted * wanted;
      errors[at / stride % count] += difference * difference;
    }
  }
  const auto rows = static_cast<double>(size / count);
  const double whole =
      std::sqrt(std::accumulate(sizes.begin(), sizes.end(), 0.0) / static_cast<double>(size));
  double worst = 0;
  for (std::size_t column = 0; column < count; ++column) {
    const auto own = kind.column_scales.find(std::to_string(column));
    const double floor = own != kind.column_scales.end() ? own->second : whole > 0 ? whole : 1;
    const double scale = std::max(std::sqrt(sizes[column] / rows), floor);
    worst = std::max(worst, std::sqrt(errors[column] / rows) / scale);
  }
  return worst;
}

std::vector<Answer> top_classes(const Array& expected, const Array& actual, const Flags& real,
                                std::size_t width, std::size_t stride, double tie, double lead) {
  const auto score = [&](std::size_t at) { return std::clamp(expected.at(at), -1e30, 1e30); };
  std::vector<Answer> answers;
  for (std::size_t position = 0; position < expected.size() / width; ++position) {
    const std::size_t start = position / stride * stride * width + position % stride;
    std::optional<std::size_t> best, chosen;
    double total = 0, live = 0;
    for (std::size_t at = start; at < start + width * stride; at += stride) {
      if (!real[at]) continue;
      if (!best || score(at) > score(*best)) best = at;
      if (!chosen || actual.at(at) > actual.at(*chosen)) chosen = at;
      total += score(at) > kFill ? score(at) : 0;
      live += score(at) > kFill;
    }
    if (!best) continue;
    const double scale = 2 * std::max({score(*best) - total / std::max(live, 1.0), lead, 0.0});
    const double behind = score(*best) - score(*chosen);
    answers.push_back({static_cast<double>((*best - start) / stride), behind > scale * tie,
                       behind > scale * std::min(tie, 1e-2), (*chosen - start) / stride});
  }
  return answers;
}

Measure worst_class(const std::vector<Answer>& answers, std::size_t positions, double share,
                    const Tolerance& limits) {
  const double limit = limits.each_class.value_or(std::min(share, 0.75));
  const double chance = positions == 1 ? 1.25 : std::max(2.0, std::sqrt(positions) / 80);
  std::map<double, std::pair<std::size_t, std::size_t>> tally;
  for (const Answer& answer : answers) {
    auto& [given, lost] = tally[answer.label];
    ++given;
    lost += answer.lost_to_class;
  }
  Measure worst{kWorstClass, 1, limit, Measure::Sense::kSimilarity};
  for (const auto& [label, counts] : tally) {
    const auto given = static_cast<double>(counts.first), lost = static_cast<double>(counts.second);
    if (const double kept = 1 - (lost - chance * std::sqrt(given)) / given; kept < worst.value) {
      worst.value = kept;
      worst.complaint = concat("class ", label, " loses ", counts.second, " of its ", counts.first,
                               " answers, which is beyond chance if each class is to keep ", limit);
    }
  }
  return worst;
}

std::vector<Measure> measure_raw_head(const Array& expected, const Array& actual,
                                      const OutputKind& kind, std::optional<double> relative) {
  constexpr float kCountsFrom = 0.1f;
  if (expected.shape().size() != 3 || (kind.channel_axis != 1 && kind.channel_axis != 2) ||
      extent(expected, kind.channel_axis) < 4 + kind.objectness + kind.classes) {
    return {};
  }
  std::vector<double> shifts;
  double largest = 0, changes = 0, scores = 0;
  for (std::size_t slot = 0; slot < extent(expected, 0); ++slot) {
    const Head wanted{expected, kind, slot}, got{actual, kind, slot};
    for (std::size_t row = 0; row < extent(expected, 3 - kind.channel_axis); ++row) {
      bool counts = false;
      for (std::size_t label = 0; label < kind.classes; ++label) {
        const float before = wanted.score(row, label), after = got.score(row, label);
        if (!(std::max(before, after) > kCountsFrom)) continue;
        counts = true;
        largest = std::max<double>(largest, std::abs(after - before));
        changes += std::pow(after - before, 2);
        scores += std::pow(std::max(before, after), 2);
      }
      if (counts) shifts.push_back(box_shift(wanted.box(row), got.box(row)));
    }
  }
  if (shifts.empty()) return {};
  const auto times = [&](double factor) {
    return relative ? std::optional(factor * *relative) : std::nullopt;
  };
  return {{"median box shift", median(shifts), times(1.5)},
          {"score error", largest, times(2)},
          {"relative error of the scores that count", std::sqrt(changes / scores), times(2)}};
}

}  // namespace trt_pipeline::detail

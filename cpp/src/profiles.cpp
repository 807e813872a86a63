#include "trt_pipeline/profiles.h"

#include <algorithm>
#include <cmath>

#include "text.h"
#include "trt_pipeline/error.h"

namespace trt_pipeline {
namespace {

using detail::concat;
using detail::in_quotes;

void require_inputs(const EngineInfo& engine, const Shapes& shapes) {
  const auto fail = [&](const std::string& problem) {
    std::vector<std::string> names;
    for (const TensorSpec& input : engine.inputs) names.push_back(in_quotes(input.name));
    throw InputError(concat(problem, ". The engine takes ", detail::join(names, ", "), "."));
  };
  for (const auto& given : shapes) {
    const auto named = [&](const TensorSpec& input) { return input.name == given.first; };
    if (std::none_of(engine.inputs.begin(), engine.inputs.end(), named)) {
      fail("there is no input " + in_quotes(given.first));
    }
  }
  for (const TensorSpec& input : engine.inputs) {
    const auto given = shapes.find(input.name);
    if (given == shapes.end()) fail("input " + in_quotes(input.name) + " is missing");
    if (given->second.size() != input.shape.size()) {
      throw InputError(concat("input ", in_quotes(input.name), " is ", to_string(given->second),
                              ", and the engine takes ", to_string(input.shape), "."));
    }
  }
}

struct Misfit {
  const std::string* input;
  std::size_t axis;
};

std::optional<Misfit> find_misfit(const Profile& profile, const Shapes& shapes) {
  for (const auto& [name, shape] : shapes) {
    const ShapeRange& range = profile.at(name);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < range.min[axis] || shape[axis] > range.max[axis])
        return Misfit{&name, axis};
    }
  }
  return {};
}

std::string explain(const EngineInfo& engine, std::size_t number, const Shapes& shapes) {
  const auto [input, axis] = find_misfit(engine.profiles[number], shapes).value();
  const ShapeRange& range = engine.profiles[number].at(*input);
  const auto low = range.min[axis], high = range.max[axis];
  return concat("input ", in_quotes(*input), " is ", to_string(shapes.at(*input)), ", and profile ",
                number, " takes ", low == high ? concat("only ", low) : concat(low, " to ", high),
                " along axis ", axis);
}

// In ratios, so that batch sizes count as much as image sizes.
double distance(const Profile& profile, const Shapes& shapes) {
  const auto scale = [](std::int64_t size) { return std::log1p(static_cast<double>(size)); };
  double sum = 0;
  for (const auto& [name, shape] : shapes) {
    const Shape& best = profile.at(name).opt;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      sum += std::abs(scale(shape[axis]) - scale(best[axis]));
    }
  }
  return sum;
}

// Of two profiles that are equally near, TensorRT could specialise the narrower one more.
std::pair<double, int> rank(const Profile& profile, const Shapes& shapes) {
  int ranged_axes = 0;
  for (const auto& [name, bounds] : profile) {
    for (std::size_t axis = 0; axis < bounds.min.size(); ++axis) {
      ranged_axes += bounds.min[axis] != bounds.max[axis] ? 1 : 0;
    }
  }
  return {distance(profile, shapes), ranged_axes};
}

}  // namespace

int select_profile(const EngineInfo& engine, const Shapes& shapes) {
  require_inputs(engine, shapes);
  const auto& profiles = engine.profiles;
  std::optional<std::size_t> best;
  for (std::size_t number = 0; number < profiles.size(); ++number) {
    if (find_misfit(profiles[number], shapes)) continue;
    if (!best || rank(profiles[number], shapes) < rank(profiles[*best], shapes)) {
      best = number;
    }
  }
  if (best) return static_cast<int>(*best);
  std::vector<std::string> reasons;
  for (std::size_t number = 0; number < profiles.size(); ++number) {
    reasons.push_back(explain(engine, number, shapes));
  }
  throw InputError(detail::join(reasons, "; ") + ".");
}

void require_fit(const EngineInfo& engine, int profile, const Shapes& shapes) {
  require_inputs(engine, shapes);
  const auto number = static_cast<std::size_t>(profile);
  if (number >= engine.profiles.size()) {
    throw InputError(
        concat("there is no profile ", profile, ": the engine has ", engine.profiles.size(), "."));
  }
  if (find_misfit(engine.profiles[number], shapes)) {
    throw InputError(explain(engine, number, shapes) + ".");
  }
}

}  // namespace trt_pipeline

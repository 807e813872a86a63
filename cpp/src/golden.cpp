#include "trt_pipeline/golden.h"

#include <set>

#include "images.h"
#include "judge.h"
#include "text.h"

namespace trt_pipeline {
namespace {

using detail::concat;
using detail::in_quotes;
using detail::Measure;
using detail::Measured;

// Judging a later release's kind as a plain tensor would pass what its own measures fail.
void require_known_kinds(const Criteria& criteria) {
  static const std::set<std::string> kKnown{"angles",     "classes",   "detections", "embedding",
                                            "keypoints",  "label_map", "masks",      "raw_head",
                                            "tensor",     "picture",   "score",      "tokens",
                                            "next_token", "state",     "transcript"};
  const auto require = [](const std::string& name, const std::string& kind) {
    if (kKnown.count(kind)) return;
    throw InputError(concat("this library cannot judge ", in_quotes(name),
                            ", which is of the kind ", kind,
                            ". Upgrade the library, or use \"trt-pipeline verify\"."));
  };
  for (const auto& [name, found] : criteria.kinds) require(name, found.kind);
  if (!criteria.detections) return;
  for (const auto& [kind, name] : criteria.detections->extras) require(name, kind);
}

std::vector<Measured> measure_outputs(const Golden& expected, const Tensors& actual,
                                      const Criteria& criteria) {
  require_known_kinds(criteria);
  std::vector<Measured> results;
  for (const auto& output : expected.outputs) {
    if (!actual.count(output.first)) results.push_back({output.first, "it is missing"});
  }
  if (!results.empty()) return results;

  std::set<std::string> judged;
  if (const auto& layout = criteria.detections) {
    for (const std::string& name : detail::output_names(*layout)) {
      if (!expected.outputs.count(name)) return {{name, "the golden outputs lack it"}};
      judged.insert(name);
    }
    results.push_back(
        detail::measure_detections(expected, actual, *layout, criteria.detection_tolerance));
  }
  for (const auto& [name, wanted] : expected.outputs) {
    if (judged.count(name)) continue;
    const auto own = criteria.outputs.find(name);
    const auto kind = criteria.kinds.find(name);
    const auto in = [&output = name](const Tensors& tensors) {
      return tensors.count(output) ? &tensors.at(output) : nullptr;
    };
    results.push_back(detail::measure_tensor(
        name, wanted, actual.at(name),
        own == criteria.outputs.end() ? criteria.fallback : own->second,
        kind == criteria.kinds.end() ? OutputKind{} : kind->second,
        {in(expected.real_tokens), in(expected.margins), in(expected.queries)}));
  }
  return results;
}

Comparison verdict(const Measured& result) {
  if (!result.problem.empty()) return {result.output, result.problem};
  std::vector<std::string> problems;
  for (const auto& [label, value, limit, sense, complaint] : result.measures) {
    const bool similarity = sense == Measure::Sense::kSimilarity;
    if (!limit || (similarity ? value >= *limit : value <= *limit)) continue;
    const char* side = similarity ? ", under" : ", over";
    problems.push_back(complaint.empty()
                           ? concat(label, " is ", value, side, " the limit of ", *limit)
                           : complaint);
  }
  return {result.output, detail::join(problems, "; ")};
}

}  // namespace

Golden read_golden(const Bundle& bundle, const GoldenCase& golden_case) {
  const auto load = [&](const std::string& name) {
    return parse_npy(bundle.read(name), (bundle.folder() / name).string());
  };
  Golden golden;
  for (const TensorSpec& input : bundle.manifest().engine.inputs) {
    const auto file = golden_case.inputs.find(input.name);
    if (file == golden_case.inputs.end()) {
      throw InputError(concat("golden case ", golden_case.name, " of ", bundle.folder().string(),
                              " lacks input ", in_quotes(input.name), ". ", detail::kRestore));
    }
    // The .npy format has no bfloat16, so such inputs are stored as float32.
    golden.inputs.emplace(input.name, load(file->second).cast(input.dtype));
  }
  for (const auto& [name, file] : golden_case.outputs) {
    golden.outputs.emplace(name, load(file));
    for (const auto& [what, tensors] :
         {std::pair{"real tokens", &golden.real_tokens}, std::pair{"margins", &golden.margins},
          std::pair{"queries", &golden.queries}}) {
      const auto found = golden_case.context.find(concat("<", what, " of ", name, ">"));
      if (found != golden_case.context.end()) tensors->emplace(name, load(found->second));
    }
  }
  if (golden_case.candidates) golden.candidates = load(*golden_case.candidates);
  return golden;
}

std::vector<Comparison> compare_outputs(const Golden& expected, const Tensors& actual,
                                        const Criteria& criteria) {
  std::vector<Comparison> comparisons;
  for (const Measured& result : measure_outputs(expected, actual, criteria)) {
    comparisons.push_back(verdict(result));
  }
  return comparisons;
}

void self_test(const Bundle& bundle, const RunBatch& run) {
  const Manifest& manifest = bundle.manifest();
  const auto no_evidence = [&] {
    return InputError(concat(bundle.folder().string(), " has no golden outputs to test with. ",
                             detail::kRestore));
  };
  if (manifest.package) {
    throw InputError(bundle.folder().string() +
                     " is a package, which has no samples to test with. " +
                     "Test the bundle that it was made from.");
  }
  if (manifest.golden.empty()) throw no_evidence();
  for (const GoldenCase& golden_case : manifest.golden) {
    const Golden golden = read_golden(bundle, golden_case);
    if (golden.outputs.empty()) throw no_evidence();
    const Tensors actual = run(golden.inputs, golden_case.profile);
    for (const Comparison& comparison : compare_outputs(golden, actual, manifest.criteria)) {
      if (comparison.passed()) continue;
      throw CheckFailed(concat("the engine differs from the reference in ",
                               in_quotes(comparison.output), " (", golden_case.name,
                               "): ", comparison.problem, "."));
    }
  }
}

}  // namespace trt_pipeline

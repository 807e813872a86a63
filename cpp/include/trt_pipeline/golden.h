// Running a bundle's golden inputs, and judging the outputs as `trt-pipeline verify` does.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "trt_pipeline/bundle.h"

namespace trt_pipeline {

struct Golden {
  Tensors inputs;   // in the engine's types
  Tensors outputs;  // the FP32 reference's
  // For detectors, the reference's boxes before suppression, which settle ties between scores.
  std::optional<Array> candidates;
  // For each output that has padding, a mask of its real tokens, which are also judged alone.
  Tensors real_tokens{};
  // For classes that were picked from scores, how far each is from a tie.
  Tensors margins{};
  // For a reranker's scores, a number for each row's query.
  Tensors queries{};
};

Golden read_golden(const Bundle& bundle, const GoldenCase& golden_case);

// One output, or one set of detections, against the reference.
struct Comparison {
  std::string output;
  std::string problem;  // empty if it passed

  bool passed() const { return problem.empty(); }
};

// Detections are compared as sets, since rounding may reorder them. NaN never passes.
// Throws InputError for a kind of output that this library does not know.
std::vector<Comparison> compare_outputs(const Golden& expected, const Tensors& actual,
                                        const Criteria& criteria);

using RunBatch = std::function<Tensors(const Tensors& inputs, int profile)>;

// Passes every golden case to `run`, and throws CheckFailed at the first wrong output.
void self_test(const Bundle& bundle, const RunBatch& run);

}  // namespace trt_pipeline

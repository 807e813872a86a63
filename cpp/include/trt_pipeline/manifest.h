// The parts of manifest.json that a service needs. Fields have the names that they have there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trt_pipeline/array.h"

namespace trt_pipeline {

enum class Backend { kTensorRt, kRtx };
enum class HardwareCompatibility { kNone, kSameComputeCapability, kAmperePlus };

struct TensorSpec {
  std::string name;
  DType dtype;
  Shape shape;  // -1 marks a dynamic axis
};

struct ShapeRange {
  Shape min, opt, max;
};

// A range for every input, static ones included.
using Profile = std::map<std::string, ShapeRange>;

struct PluginLibrary {
  std::string path;
  std::string sha256;
  bool embedded;
};

// An input that an output feeds at the next step. It starts at zero, or empty if it grows.
struct StatePair {
  std::string input, output;
  std::optional<std::size_t> batch_axis, grows_along;
};

struct EngineInfo {
  std::string sha256;
  Backend backend;
  std::string tensorrt_version;
  std::vector<std::string> gpus;
  std::optional<std::string> built_on;
  HardwareCompatibility hardware_compatibility;
  std::vector<TensorSpec> inputs, outputs;
  std::vector<Profile> profiles;
  std::vector<PluginLibrary> plugins;
  bool standard_plugins;
  std::map<std::string, std::string> excluded_gpus{};  // the data type that each one lacks
  // For each output that is written in place, the input whose address it has.
  std::map<std::string, std::string> aliases{};
  std::vector<StatePair> states{};
  std::map<std::string, std::size_t> batch_axes{};  // of the inputs that have one
};

// How an image becomes an input: resize, order the channels, then (pixel * scale - mean) / std.
struct Preprocessing {
  enum class Layout { kNchw, kNhwc };
  // kLetterbox centres the image on pad_value; kCrop covers the input and cuts the rest; kLine
  // fills its height, and pads on the right.
  enum class Resize { kLetterbox, kStretch, kCrop, kLine };
  enum class ChannelOrder { kRgb, kBgr, kGrey };

  Layout layout;
  Resize resize;
  int pad_value;
  ChannelOrder channel_order;
  double scale;
  std::vector<double> mean, std;
  std::string interpolation = "bilinear";  // or bicubic, nearest or lanczos
  bool antialias = true;                   // as Pillow resizes; false is as OpenCV does
  // The image is fitted to the input's size over this, and its centre is cut out.
  double crop_fraction = 1;
  std::string crop_rounding = "even";  // or down: where that cut starts, between two pixels
  std::string anchor = "centre";       // or top_left: where a letterbox puts the image
  bool pad_normalised = false;         // the padding is 0 after mean and std, and not pad_value
  // The transformers class whose own steps fit the image, which `resize` only approximates.
  std::optional<std::string> processor;
};

// How a text becomes the inputs.
struct Tokenization {
  std::string tokenizer;  // a file for Hugging Face's tokenizers, to get with Bundle::read
  // What each input takes: ids, attention_mask, padding_mask, type_ids or positions.
  std::map<std::string, std::string> inputs;
  std::optional<std::size_t> max_length;
  std::int64_t pad_id = 0;
  std::optional<std::int64_t> end_id;  // with which a language model ends its text
  std::string padding_side = "right";
  bool lowercase = false;  // before the tokenizer sees the text
};

// Limits for one output. Every limit that is set must hold.
struct Tolerance {
  std::optional<double> relative, absolute, cosine;
  std::optional<std::size_t> top_k;
  double agreement = 1;
  std::optional<double> column{}, top_class{};  // by default they follow from `relative`
  std::optional<double> each_class{};           // of a label map; by default 0.75
  std::optional<double> tie{};  // how far each of two scores may be off; by default `relative`
};

// When two detections of one class count as the same, and what share may lack a partner.
struct DetectionTolerance {
  double iou, score, unmatched;
  std::optional<double> shift{};  // of the median box; by default a tenth of 1 - iou
};

// The outputs that together hold detections.
struct DetectionOutputs {
  enum class Layout { kPadded, kFlat };

  Layout layout;
  std::string counts;  // detections per image if padded; each detection's image if flat
  std::string boxes, scores, classes;
  std::optional<double> score_threshold;
  double iou_threshold;
  std::size_t max_detections;
  std::map<std::string, std::string> extras{};  // outputs by kind: masks, keypoints or angles
  // The corners of what a mask spans, in the boxes' coordinates. Empty for the whole input.
  std::vector<double> mask_region{};
  double min_side = 0;   // boxes are compared after growing to this, since clipping leaves slivers
  bool y_first = false;  // boxes are y1, x1, y2, x2
  // Which of "boxes" and "keypoints" run from 0 to 1 across the input, and are not in its pixels.
  std::vector<std::string> normalised{};
};

// What an input or an output holds.
struct Meaning {
  std::string kind;                       // such as "image", "classes", or a plain "tensor"
  std::optional<std::size_t> batch_axis;  // the axis that counts samples, if one does
  std::string because;                    // the evidence, in a few words
  std::vector<std::string> vocabulary{};  // of a transcript: what each class spells
  std::string settings = "{}";            // all that its kind needs to know, as JSON
};

struct Signature {
  std::map<std::string, Meaning> inputs, outputs;
};

// How an output is compared.
struct OutputKind {
  std::string kind = "tensor";  // its own, or the one that a plain tensor is suspected to have
  std::optional<std::size_t> column_axis;
  std::size_t columns = 0;
  std::map<std::string, double> column_scales;  // by the column's number

  // From "settings": a classifier's or a label map's, then a raw head's.
  double lead = 0;
  std::optional<std::size_t> class_axis{};
  std::size_t classes = 0, channel_axis = 0;
  bool objectness = false;
  std::string box_format;
  // A reranker's, and then a transcript's. A picture has a channel_axis, or 0 for none.
  double spread = 0;
  std::size_t blank = 0, time_axis = 1;
};

struct Criteria {
  Tolerance fallback;  // "default" in the file
  std::map<std::string, Tolerance> outputs;
  std::optional<DetectionOutputs> detections;
  DetectionTolerance detection_tolerance;
  std::map<std::string, OutputKind> kinds{};
};

// One batch and the reference's outputs for it, as file names by tensor name.
struct GoldenCase {
  std::string name;
  int profile;
  std::map<std::string, std::string> inputs, outputs;
  std::optional<std::string> candidates;
  std::map<std::string, std::string> context{};  // what only the reference gives
};

struct StageRecord {
  enum class Status { kPassed, kFailed, kNotRun };

  Status status;
  std::string reason;
};

struct Manifest {
  std::string name;
  std::map<std::string, StageRecord> stages;
  std::map<std::string, std::string> files;  // SHA-256 by path
  EngineInfo engine;
  Signature signature;  // empty in a bundle from before signatures
  Criteria criteria;    // the check's limits, on the outputs as the signature reads them
  std::vector<GoldenCase> golden;
  std::map<std::string, Preprocessing> preprocessing;  // by input, for those that take images
  std::optional<Tokenization> tokenization;
  bool package = false;                  // it has no golden files, and so no self-test
  std::vector<std::string> class_names;  // empty if the model has none
  bool timing_only = false;  // its precision was chosen on noise, so its answers are unchecked
};

// Refuses an unknown format version, a bundle with no engine and one that failed a check.
// Errors call the file `name`.
Manifest parse_manifest(std::string_view json, const std::string& name);

}  // namespace trt_pipeline

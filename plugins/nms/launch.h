// Non-maximum suppression over a batch, with outputs of fixed size.
#pragma once

#include "common/api.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TRT_PIPELINE_NMS_MAX_LEVELS 5
#define TRT_PIPELINE_NMS_MAX_ANCHORS 4

// One level of a YOLO head. Channels come last, which is how TensorRT's convolutions write them.
typedef struct {
  const void* boxes;   // [batch, height, width, channels]. With anchors, it has the scores too.
  const void* scores;  // [batch, height, width, classes], without anchors.
  int32_t channels;
  int32_t height;
  int32_t width;
  float stride;
  float anchors[TRT_PIPELINE_NMS_MAX_ANCHORS][2];  // Width and height, in pixels.
} TrtPipelineNmsLevel;

// Logits to be decoded, as in sources.cuh.
typedef struct {
  int32_t levels;            // Zero if boxes and scores are given instead.
  int32_t anchors_per_cell;  // Zero for a head without anchors.
  TrtPipelineType type;
  TrtPipelineNmsLevel level[TRT_PIPELINE_NMS_MAX_LEVELS];
} TrtPipelineNmsHead;

typedef struct {
  const float* boxes;       // [batch, anchors, 4], or [batch, anchors, classes, 4]
  const float* scores;      // [batch, anchors, classes]
  int32_t* num_detections;  // [batch]
  float* out_boxes;         // [batch, max_detections, 4]
  float* out_scores;        // [batch, max_detections]
  int32_t* out_classes;     // [batch, max_detections]
  void* workspace;          // trt_pipeline_nms_workspace bytes, aligned to 16
  int64_t batch;
  int64_t anchors;  // The boxes of an image. With a head, those of all its levels.
  int64_t classes;
  int32_t per_class_boxes;
  float score_threshold;
  float iou_threshold;
  int32_t max_detections;
  int32_t max_per_class;  // Zero for no cap.
  int32_t max_candidates;
  int32_t class_agnostic;
  int32_t multi_label;
  int32_t rotated;
  const float* angles;   // [batch, anchors], if rotated.
  int32_t* out_sources;  // [batch, max_detections]: each detection's anchor. It may be null.
  TrtPipelineNmsHead head;
} TrtPipelineNms;

// Reads no pointer of args. The size is enough for any smaller shape too.
size_t trt_pipeline_nms_workspace(const TrtPipelineNms* args);

cudaError_t trt_pipeline_nms(const TrtPipelineNms* args, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

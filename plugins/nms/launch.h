// Exact greedy non-maximum suppression over a batch, with outputs of fixed size.
#pragma once

#include "common/api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  const float* boxes;       // [batch, anchors, 4], or [batch, anchors, classes, 4]
  const float* scores;      // [batch, anchors, classes]
  int32_t* num_detections;  // [batch]
  float* out_boxes;         // [batch, max_detections, 4]
  float* out_scores;        // [batch, max_detections]
  int32_t* out_classes;     // [batch, max_detections]
  void* workspace;          // trt_pipeline_nms_workspace bytes, aligned to 16
  int64_t batch;
  int64_t anchors;
  int64_t classes;
  int32_t per_class_boxes;
  float score_threshold;
  float iou_threshold;
  int32_t max_detections;
  int32_t max_per_class;  // Zero for no cap.
  int32_t max_candidates;
  int32_t class_agnostic;
  int32_t multi_label;
} TrtPipelineNms;

// Reads no pointer of args. The size is enough for any smaller shape too.
size_t trt_pipeline_nms_workspace(const TrtPipelineNms* args);

cudaError_t trt_pipeline_nms(const TrtPipelineNms* args, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

// y = (x - mean) / sqrt(variance + epsilon) * scale + bias, along each row.
#pragma once

#include "common/api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  const void* x;      // [rows, width]
  const void* scale;  // [width]
  const void* bias;   // [width], or null
  void* y;            // [rows, width]
  int64_t rows;
  int64_t width;
  TrtPipelineType type;
  float epsilon;
  int32_t rms;  // Take the mean to be zero.
} TrtPipelineLayerNorm;

cudaError_t trt_pipeline_layer_norm(const TrtPipelineLayerNorm* args, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

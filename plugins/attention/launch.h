// output = softmax(scale * q k^T + bias) v. A query whose scores are all -inf gives zeros.
#pragma once

#include "common/api.h"

#define TRT_PIPELINE_MAX_HEAD_SIZE 128

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  const void* q;          // [batch, heads, queries, head_size]
  const void* k;          // [batch, heads, keys, head_size]
  const void* v;          // [batch, heads, keys, value_size]
  const void* bias;       // bias_shape, or null
  void* output;           // [batch, heads, queries, value_size]
  int64_t bias_shape[4];  // [batch, heads, queries, keys], with 1 for an axis to broadcast
  int64_t batch;
  int64_t heads;
  int64_t queries;
  int64_t keys;
  int64_t head_size;
  int64_t value_size;
  TrtPipelineType type;
  float scale;
  int32_t causal;  // Query i sees key j only if j <= i.
  float softcap;   // Unless 0, a scaled product s becomes softcap * tanh(s / softcap).
} TrtPipelineAttention;

cudaError_t trt_pipeline_attention(const TrtPipelineAttention* args, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

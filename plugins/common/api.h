// What the C launchers share.
//
// A launcher queues work on a stream and returns. It neither allocates nor synchronises, so a CUDA
// graph can capture it. Tensors are dense, row-major, in device memory and do not overlap.
// Arguments out of range give cudaErrorInvalidValue, and an empty output is a success.
#pragma once

#include <cuda_runtime_api.h>
#include <stddef.h>
#include <stdint.h>

// No axis that a kernel indexes with an int may be longer than this.
#define TRT_PIPELINE_MAX_EXTENT (1 << 30)

typedef enum { TRT_PIPELINE_FLOAT32 = 0, TRT_PIPELINE_FLOAT16 = 1 } TrtPipelineType;

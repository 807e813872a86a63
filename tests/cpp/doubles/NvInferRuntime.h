// The few TensorRT calls that the engine component makes. tensorrt.cpp says how they behave, and
// test_package.py compiles the same sources with NVIDIA's headers.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "trt_pipeline/golden.h"

int getInferLibMajorVersion();
int getInferLibMinorVersion();
int getInferLibPatchVersion();
int getInferLibBuildVersion();

namespace nvinfer1 {

enum class DataType { kBOOL, kUINT8, kINT8, kINT32, kINT64, kHALF, kBF16, kFLOAT };
enum class TensorIOMode { kNONE, kINPUT, kOUTPUT };
enum class TensorLocation { kDEVICE, kHOST };

struct Dims {
  static constexpr std::int32_t MAX_DIMS = 8;
  std::int32_t nbDims;
  std::int64_t d[MAX_DIMS];
};

struct ILogger {
  enum class Severity { kINTERNAL_ERROR, kERROR, kWARNING, kINFO };
  virtual void log(Severity severity, const char* message) noexcept = 0;
  virtual ~ILogger() = default;
};

struct IOutputAllocator {
  virtual void* reallocateOutputAsync(const char* name, void* current, std::uint64_t bytes,
                                      std::uint64_t alignment, cudaStream_t stream) = 0;
  virtual void notifyShape(const char* name, const Dims& dims) noexcept = 0;
  virtual ~IOutputAllocator() = default;
};

enum class ExecutionContextAllocationStrategy { kSTATIC, kUSER_MANAGED };
enum class CudaGraphStrategy { kDISABLED, kWHOLE_GRAPH_CAPTURE };
enum class ProfilingVerbosity { kLAYER_NAMES_ONLY, kNONE, kDETAILED };

struct IHostMemory {
  const void* data() const { return bytes.data(); }
  std::size_t size() const { return bytes.size(); }
  std::string bytes;
};

// One line for each set of kernels.
struct IRuntimeCache {
  IHostMemory* serialize() const { return new IHostMemory{kernels}; }
  bool deserialize(const void* blob, std::size_t bytes);
  mutable std::string kernels;
};

struct IRuntimeConfig {
  IRuntimeCache* createRuntimeCache() const { return new IRuntimeCache; }
  bool setRuntimeCache(const IRuntimeCache& chosen) { return (cache = &chosen); }
  void setExecutionContextAllocationStrategy(ExecutionContextAllocationStrategy way) {
    memory = way;
  }
  bool setCudaGraphStrategy(CudaGraphStrategy way) {
    own_graphs = way == CudaGraphStrategy::kWHOLE_GRAPH_CAPTURE;
    return true;
  }
  const IRuntimeCache* cache = nullptr;
  ExecutionContextAllocationStrategy memory = ExecutionContextAllocationStrategy::kSTATIC;
  bool own_graphs = false;
};

struct IExecutionContext {
  ~IExecutionContext();
  void setDeviceMemoryV2(void* memory, std::int64_t bytes);
  bool setNvtxVerbosity(ProfilingVerbosity level);
  bool isStreamCapturable(cudaStream_t stream) const;
  bool setOptimizationProfileAsync(int number, cudaStream_t stream);
  bool setInputShape(const char* name, const Dims& dims);
  int inferShapes(int, const char**);
  Dims getTensorShape(const char* name) const;
  bool setTensorAddress(const char* name, void* memory);
  bool setOutputAllocator(const char* name, IOutputAllocator* allocator);
  bool enqueueV3(cudaStream_t stream);

  const trt_pipeline::Golden* matching_case() const;
  void compile(const std::string& kernels) const;
  struct ICudaEngine& engine;
  const IRuntimeConfig& config;
  ProfilingVerbosity nvtx = ProfilingVerbosity::kDETAILED;  // inherited from the plan
  void* activations = nullptr;
  bool warm = false;
  int changes = 0;  // of what a CUDA graph relies on
  int profile = 0;
  trt_pipeline::Shapes shapes{};
  std::map<std::string, void*> addresses{};
  std::map<std::string, IOutputAllocator*> allocators{};
};

struct ICudaEngine {
  ~ICudaEngine();
  int getNbIOTensors() const;
  TensorIOMode getTensorIOMode(const char* name) const;
  DataType getTensorDataType(const char* name) const;
  TensorLocation getTensorLocation(const char*) const { return TensorLocation::kDEVICE; }
  std::int64_t getDeviceMemorySizeV2() const { return 100; }
  IRuntimeConfig* createRuntimeConfig() { return new IRuntimeConfig; }
  IExecutionContext* createExecutionContext(IRuntimeConfig* config);
  IExecutionContext* createExecutionContext(ExecutionContextAllocationStrategy memory);

  struct IRuntime& runtime;
  trt_pipeline::Manifest manifest;
  std::vector<trt_pipeline::Golden> cases{};
  std::atomic<int> contexts{0};
};

struct IRuntime {
  ~IRuntime();
  IRuntime& getPluginRegistry() { return *this; }
  void* loadLibrary(const char* path);
  void setEngineHostCodeAllowed(bool allowed) { host_code = allowed; }
  ICudaEngine* deserializeCudaEngine(const void* plan, std::size_t bytes);

  ILogger& logger;
  int device;
  int engines = 0;
  bool host_code = false;
  std::set<std::string> libraries{};
};

IRuntime* createInferRuntime(ILogger& logger);

}  // namespace nvinfer1

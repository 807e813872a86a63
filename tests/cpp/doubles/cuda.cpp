// The CUDA calls, on the GPUs of gpu.h.
#include "gpu.h"

thread_local int graph_launches = 0, compilations = 0, contexts_made = 0, events_recorded = 0;

cudaStream_t stream_of_this_thread() {
  thread_local Stream stream;
  return &stream;
}

Stream& resolve(cudaStream_t stream) {
  thread_local Stream default_stream;
  return stream ? *stream : default_stream;
}

void submit(cudaStream_t handle, std::function<void()> work) {
  Stream& stream = resolve(handle);
  if (stream.capture) return stream.capture->work.push_back(std::move(work));
  for (const Stream* callers : {stream_of_this_thread(), &resolve(nullptr)}) {
    require(
        callers == &stream || callers->queue.empty() || stream.waits[callers] == callers->queued,
        "work comes after what the caller has queued");
  }
  stream.queue.push_back(std::move(work));
  ++stream.queued;
}

const char* cudaGetErrorString(cudaError_t status) {
  constexpr const char* kTexts[] = {"no error", "out of memory", "no device", "launch failure",
                                    "capture invalidated"};
  return kTexts[status];
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 2;
  return mode("no_gpu") ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = mode("hopper") ? cudaDeviceProp{"H100", 9, 0} : cudaDeviceProp{"L4", 8, 9};
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  const std::lock_guard lock(heap.mutex);
  const bool full = mode("full") || (mode("no_outputs") && heap.devices.size() >= 2);
  if (full || posix_memalign(memory, 256, bytes)) return cudaErrorMemoryAllocation;
  std::memset(*memory, 0xff, bytes);
  heap.devices[*memory] = current_device;
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  if (memory) heap.require_ours(memory);
  const std::lock_guard lock(heap.mutex);
  heap.devices.erase(memory);
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream) {
  heap.require_ours(memory);
  submit(stream, [=] { std::memset(memory, value, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  heap.require_ours(kind == cudaMemcpyHostToDevice ? to : from);
  submit(stream, [=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  Stream& stream = resolve(handle);
  require(!stream.capture, "a stream is not waited for during its capture");
  stream.run_until(stream.queued);
  return mode("crash") ? cudaErrorLaunchFailure : cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = mode("new_driver") ? 13010 : 13000;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  require(flags == cudaStreamNonBlocking, "a stream of ours leaves the default stream alone");
  *stream = new Stream{/*blocking=*/false};
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  require(!stream->capture, "a capture is ended");
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
  require(!resolve(stream).capture, "a stream's flags are not asked for during its capture");
  *flags = resolve(stream).blocking ? 0 : cudaStreamNonBlocking;
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  resolve(stream).waits[event->stream] = event->count;
  submit(stream, [then = *event] { then.stream->run_until(then.count); });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new Event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  ++events_recorded;
  *event = {&resolve(stream), resolve(stream).queued};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status = resolve(stream).capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  require(stream, "the default stream is not captured");
  require(stream_of_this_thread()->queue.empty(), "earlier runs have finished before a capture");
  stream->capture = new Graph;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = std::exchange(stream->capture, nullptr);
  if (!stream->invalidated) return cudaSuccess;
  delete std::exchange(*graph, nullptr);
  return cudaErrorStreamCaptureInvalidated;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
  *executable = new Graph(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  ++graph_launches;
  for (const auto& work : executable->work) submit(stream, work);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return cudaGraphDestroy(executable);
}

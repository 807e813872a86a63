// TensorRT-RTX compiles a shape's kernels in the background, and then captures and replays them by
// itself, on the stream that it is given.
#include "executor.h"
#include "launcher.h"
#include "runtime_cache.h"

namespace trt_pipeline::detail {
namespace {

bool is_blocking(cudaStream_t stream) {
  unsigned flags = 0;
  check_cuda(cudaStreamGetFlags(stream, &flags), "cannot use the stream");
  return !(flags & cudaStreamNonBlocking);
}

Owned<cudaEvent_t> make_event() {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cannot create an event");
  return {event, cudaEventDestroy};
}

class RtxLauncher final : public Launcher {
 public:
  RtxLauncher(LoadedPlan& plan, Memory& memory, bool cuda_graphs)
      : cuda_graphs_(cuda_graphs),
        cache_path_(plan.runtime_cache),
        executor_(plan, memory, [&] { return create_context(*plan.engine); }) {
    save_kernels();  // now as well, since a service is often killed rather than closed
  }
  ~RtxLauncher() override { save_kernels(); }

  void bind(const Shapes& shapes, int profile, cudaStream_t stream) override {
    executor_.bind(shapes, profile, stream);
    const bool refused = cuda_graphs_ && !executor_.context().isStreamCapturable(stream_.get());
    fallback =
        refused ? "TensorRT-RTX says that it cannot be captured, as for loops and branches" : "";
  }

  void enqueue(cudaStream_t stream) override {
    if (!cuda_graphs_ || !fallback.empty() || is_capturing(stream) || !is_blocking(stream)) {
      return executor_.enqueue(stream);
    }
    // The default stream cannot be captured, and other blocking ones should not be. So the engine
    // runs on ours, after the caller's earlier work and before their later work.
    order(stream, stream_.get());
    try {
      executor_.enqueue(stream_.get());
    } catch (...) {
      cudaStreamSynchronize(stream_.get());  // the caller cannot wait for what was launched
      throw;
    }
    order(stream_.get(), stream);
  }

 private:
  nvinfer1::IExecutionContext* create_context(nvinfer1::ICudaEngine& engine) {
    config_.reset(engine.createRuntimeConfig());
    if (!config_) return nullptr;
    config_->setExecutionContextAllocationStrategy(kOurMemory);
    if (cuda_graphs_) {
      config_->setCudaGraphStrategy(nvinfer1::CudaGraphStrategy::kWHOLE_GRAPH_CAPTURE);
    }
    cache_.reset(config_->createRuntimeCache());
    if (cache_) {
      const std::string stored = read_runtime_cache(cache_path_);
      if (!stored.empty()) cache_->deserialize(stored.data(), stored.size());
      config_->setRuntimeCache(*cache_);
    }
    forget_logged_error();  // a refused cache is no cause of whatever fails next
    return engine.createExecutionContext(config_.get());
  }

  void save_kernels() const {
    const std::unique_ptr<nvinfer1::IHostMemory> bytes(cache_ ? cache_->serialize() : nullptr);
    if (!bytes) return;
    write_runtime_cache(cache_path_, {static_cast<const char*>(bytes->data()), bytes->size()});
  }

  // What is queued on `second` from now on waits for all that `first` has now.
  void order(cudaStream_t first, cudaStream_t second) {
    check_cuda(cudaEventRecord(event_.get(), first), "cannot use the stream");
    check_cuda(cudaStreamWaitEvent(second, event_.get(), 0), "cannot use the stream");
  }

  const bool cuda_graphs_;
  const std::filesystem::path cache_path_;
  const Owned<cudaStream_t> stream_ = make_capturable_stream();
  const Owned<cudaEvent_t> event_ = make_event();
  std::unique_ptr<nvinfer1::IRuntimeConfig> config_;
  // Each launcher has its own, so that no thread saves what another is adding to.
  std::unique_ptr<nvinfer1::IRuntimeCache> cache_;
  Executor executor_;  // last, since it is made from those above and must go before them
};

}  // namespace

std::unique_ptr<Launcher> make_launcher(LoadedPlan& plan, Memory& memory, std::size_t cuda_graphs) {
  return std::make_unique<RtxLauncher>(plan, memory, cuda_graphs > 0);
}

}  // namespace trt_pipeline::detail

// Classic TensorRT leaves CUDA graphs to its caller, so each shape that recurs is captured here.
#include <map>
#include <set>
#include <utility>

#include "executor.h"
#include "launcher.h"

namespace trt_pipeline::detail {
namespace {

// How many shapes that came only once are remembered.
constexpr std::size_t kMaxSeen = 1024;

// A graph is void once its execution context takes another shape, so each has its own.
struct Replay {
  std::unique_ptr<Executor> executor;
  Owned<cudaGraphExec_t> graph;
};

// The bound shapes must have run to their end. Throws HostError if the capture fails.
Owned<cudaGraphExec_t> record(Executor& executor) {
  const Owned<cudaStream_t> stream = make_capturable_stream();
  check_cuda(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeThreadLocal),
             "cannot start a capture");
  forget_logged_error();
  const bool enqueued = executor.context().enqueueV3(stream.get());
  cudaGraph_t recorded = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream.get(), &recorded);
  const Owned<cudaGraph_t> graph(recorded, cudaGraphDestroy);
  constexpr char kFailed[] = "the capture failed, as it does for loops and branches";
  if (!enqueued) throw tensorrt_error(kFailed);
  check_cuda(status, kFailed);
  cudaGraphExec_t executable = nullptr;
  check_cuda(cudaGraphInstantiateWithFlags(&executable, recorded, 0), "cannot make a CUDA graph");
  return {executable, cudaGraphExecDestroy};
}

class ClassicLauncher final : public Launcher {
 public:
  ClassicLauncher(LoadedPlan& plan, Memory& memory, std::size_t max_graphs)
      : plan_(plan), memory_(memory), max_graphs_(max_graphs), executor_(make_executor()) {
    // These headers cannot ask RTX for its final kernels, so a graph would hold the general ones.
    if (TRT_PIPELINE_RTX && max_graphs) {
      fallback = "this library was compiled with classic TensorRT's headers";
    } else if (!plan.info.aliases.empty() && max_graphs) {
      fallback = "the engine updates an input in place, and a capture would run it twice";
    }
  }

  void bind(const Shapes& shapes, int profile, cudaStream_t stream) override {
    executor_->bind(shapes, profile, stream);
    bound_ = {profile, shapes};
    drop_stale_graphs();
  }

  void enqueue(cudaStream_t stream) override {
    if (max_graphs_ == 0 || is_capturing(stream)) return executor_->enqueue(stream);
    if (const auto found = replays_.find(bound_); found != replays_.end()) {
      return check_cuda(cudaGraphLaunch(found->second.graph.get(), stream),
                        "the engine failed on the GPU");
    }
    executor_->enqueue(stream);
    if (deserves_a_graph()) capture(stream);
  }

 private:
  std::unique_ptr<Executor> make_executor() const {
    return std::make_unique<Executor>(
        plan_, memory_, [&] { return plan_.engine->createExecutionContext(kOurMemory); });
  }

  // A graph holds addresses, and an output moves when a larger shape makes it grow.
  void drop_stale_graphs() {
    std::size_t total = 0;
    for (const auto& output : memory_.outputs) total += output.second.moves;
    if (std::exchange(moves_, total) != total) replays_.clear();
  }

  // Nothing is evicted, since a capture costs far more than one graph saves.
  bool deserves_a_graph() {
    if (!fallback.empty() || replays_.size() >= max_graphs_) return false;
    if (seen_.size() >= kMaxSeen) seen_.clear();
    return !seen_.insert(bound_).second;
  }

  // The batch has been queued on `stream`, so running it once more changes no output.
  void capture(cudaStream_t stream) {
    if (executor_->data_dependent()) {
      fallback = "the shape of an output depends on the data";
      return;
    }
    std::unique_ptr<Executor> own;
    try {
      own = make_executor();
      own->bind(bound_.second, bound_.first, stream);
      own->enqueue(stream);  // the first run allocates, which a capture does not allow
      check_cuda(cudaStreamSynchronize(stream), "the engine failed on the GPU");
      Owned<cudaGraphExec_t> graph = record(*own);
      replays_.emplace(bound_, Replay{std::move(own), std::move(graph)});
    } catch (const HostError& error) {
      fallback = error.what();
      cudaStreamSynchronize(stream);  // before `own` goes
      cudaGetLastError();             // or the caller would find it after a launch of its own
    }
  }

  LoadedPlan& plan_;
  Memory& memory_;
  const std::size_t max_graphs_;
  const std::unique_ptr<Executor> executor_;
  ShapeKey bound_;
  std::size_t moves_ = 0;
  std::map<ShapeKey, Replay> replays_;
  std::set<ShapeKey> seen_;
};

}  // namespace

std::unique_ptr<Launcher> make_launcher(LoadedPlan& plan, Memory& memory, std::size_t cuda_graphs) {
  return std::make_unique<ClassicLauncher>(plan, memory, cuda_graphs);
}

}  // namespace trt_pipeline::detail

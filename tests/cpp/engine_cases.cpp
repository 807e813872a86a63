// Uses of Engine and Context that the example does not make: rtx_cases CASE BUNDLE.
#include <trt_pipeline/engine.h>
#include <trt_pipeline/golden.h>

#include <algorithm>
#include <cstring>
#include <future>
#include <iostream>
#include <set>

namespace tp = trt_pipeline;

namespace {

template <typename Call>
void print_refusal(Call call) {
  try {
    call();
    std::cout << "accepted\n";
  } catch (const tp::Error& error) {
    std::cout << error.exit_code() << ' ' << error.what() << '\n';
  }
}

void pass_self_test(const tp::Bundle& bundle, tp::Context& context) {
  tp::self_test(bundle, [&](const tp::Tensors& inputs, int profile) {
    return context.run(inputs, cudaStreamPerThread, profile);
  });
}

// On the second GPU, from threads whose current device is the first, and outliving the Engine.
void threads(const tp::Bundle& bundle) {
  std::vector<std::future<int>> workers;
  {
    const tp::Engine engine(bundle, 1);
    for (int count = 0; count < 4; ++count) {
      workers.push_back(std::async(std::launch::async, [&bundle, copy = engine]() mutable {
        tp::Context first{tp::Engine(std::move(copy))};
        tp::Context context = std::move(first);
        for (int round = 0; round < 3; ++round) pass_self_test(bundle, context);
        int device = -1;
        cudaGetDevice(&device);
        return device;
      }));
    }
  }
  for (auto& worker : workers) std::cout << "device " << worker.get() << '\n';
}

void steps(const tp::Bundle& bundle) {
  tp::Context context{tp::Engine(bundle)};
  const cudaStream_t stream = cudaStreamPerThread;
  std::set<void*> addresses;
  tp::self_test(bundle, [&](const tp::Tensors& inputs, int profile) {
    const tp::Array& x = inputs.at("x");
    context.set_shapes({{"x", x.shape()}}, stream, profile);
    addresses.insert(context.input("x").data);
    cudaMemcpyAsync(context.input("x").data, x.data(), x.size_bytes(), cudaMemcpyHostToDevice,
                    stream);
    context.enqueue(stream);
    const tp::DeviceTensor y = context.output("y");
    tp::Array result(y.dtype, y.shape);
    cudaMemcpyAsync(result.data(), y.data, result.size_bytes(), cudaMemcpyDeviceToHost, stream);
    cudaStreamSynchronize(stream);
    return tp::Tensors{{"y", result}};
  });
  std::cout << addresses.size() << " input address\n";
}

// Each mistake is refused, and the context works afterwards.
void mistakes(const tp::Bundle& bundle) {
  tp::set_log_handler([](std::string_view line) { std::cerr << "handled: " << line << '\n'; });
  tp::Context context{tp::Engine(bundle)};
  const cudaStream_t stream = cudaStreamPerThread;
  const auto run = [&](tp::DType dtype, tp::Shape shape) {
    context.run({{"x", tp::Array(dtype, shape)}}, stream);
  };
  print_refusal([&] { tp::Engine(bundle, 2); });
  print_refusal([&] { context.enqueue(stream); });
  print_refusal([&] { run(tp::DType::kFloat32, {99, 4, 8}); });
  print_refusal([&] { run(tp::DType::kFloat64, {2, 4, 8}); });
  print_refusal([&] { context.output("z"); });
  print_refusal([&] { context.output("y"); });
  print_refusal([&] { run(tp::DType::kFloat32, {3, 3, 8}); });
  print_refusal([&] { context.enqueue(stream); });
  print_refusal([&] { pass_self_test(bundle, context); });
}

// A second bundle takes the first one's place, as a deployment would put it there.
void reload(const tp::Bundle& bundle) {
  const tp::Engine first(bundle), again(bundle);
  const std::string folder = bundle.folder().string();
  std::filesystem::rename(folder, folder + ".old");
  std::filesystem::rename(folder + ".new", folder);
  print_refusal([&] { tp::Engine{bundle}; });
  print_refusal([&] { tp::Engine{tp::Bundle(folder)}; });
}

// The graph launches in each of five rounds of every golden case.
void graphs(const tp::Bundle& bundle) {
  tp::Context context(tp::Engine(bundle), 4);
  for (int round = 0; round < 5; ++round) {
    graph_launches = 0;
    pass_self_test(bundle, context);
    std::cout << graph_launches << ' ';
  }
  std::cout << '\n' << context.cuda_graph_fallback() << '\n';
}

// One case four times: the graph launches, contexts, events and compilations, and any fallback.
void repeat(const tp::Bundle& bundle, cudaStream_t stream, std::size_t cuda_graphs = 8) {
  tp::Context context(tp::Engine(bundle), cuda_graphs);
  const tp::GoldenCase& first = bundle.manifest().golden[0];
  const tp::Golden golden = tp::read_golden(bundle, first);
  const tp::Array& expected = golden.outputs.at("y");
  for (int round = 0; round < 4; ++round) {
    const tp::Array y = context.run(golden.inputs, stream, first.profile).at("y");
    if (std::memcmp(y.data(), expected.data(), expected.size_bytes())) std::cout << "wrong ";
  }
  std::cout << graph_launches << ' ' << contexts_made << ' ' << events_recorded << ' '
            << compilations << '\n'
            << context.cuda_graph_fallback() << '\n';
}

void default_stream(const tp::Bundle& bundle) { repeat(bundle, nullptr); }

void blocking_stream(const tp::Bundle& bundle) { repeat(bundle, cudaStreamPerThread); }

void non_blocking_stream(const tp::Bundle& bundle) {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  repeat(bundle, stream);
  cudaStreamDestroy(stream);
}

void no_graphs(const tp::Bundle& bundle) { repeat(bundle, nullptr, 0); }

// The smallest case gets its graph before the largest makes the output grow.
void growth(const tp::Bundle& bundle) {
  tp::Context context{tp::Engine(bundle)};
  const auto& cases = bundle.manifest().golden;
  for (const char* name : {"profile0-min", "profile0-min", "profile0-min", "profile1-max",
                           "profile0-min", "profile0-min"}) {
    const auto& chosen = *std::find_if(cases.begin(), cases.end(),
                                       [&](const auto& each) { return each.name == name; });
    context.run(tp::read_golden(bundle, chosen).inputs, cudaStreamPerThread, chosen.profile);
    std::cout << graph_launches;
  }
}

// A service that captures the engine into a graph of its own.
void own_graph(const tp::Bundle& bundle) {
  tp::Context context{tp::Engine(bundle)};
  const cudaStream_t stream = cudaStreamPerThread;
  const tp::GoldenCase& first = bundle.manifest().golden[0];
  context.run(tp::read_golden(bundle, first).inputs, stream, first.profile);
  cudaGraph_t graph = nullptr;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
  context.enqueue(stream);
  std::cout << cudaGetErrorString(cudaStreamEndCapture(stream, &graph));
  cudaGraphDestroy(graph);
}

// The golden cases are the steps of one sequence, and the double knows no other state than theirs.
void stream(const tp::Bundle& bundle) {
  const tp::Engine engine(bundle);
  tp::Stream first(engine), second(engine);
  for (int round = 0; round < 2; ++round) {
    for (const tp::GoldenCase& step : bundle.manifest().golden) {
      tp::Golden golden = read_golden(bundle, step);
      for (const tp::StatePair& pair : engine.info().states) {
        golden.inputs.erase(pair.input);
        golden.outputs.erase(pair.output);
      }
      for (tp::Stream* each : {&first, &second}) {
        const tp::Tensors answers = each->run(golden.inputs, cudaStreamPerThread);
        const auto verdicts = compare_outputs(golden, answers, bundle.manifest().criteria);
        std::cout << (answers.size() == golden.outputs.size() && verdicts.at(0).passed());
      }
    }
    first.reset();
    second.reset();
  }
}

}  // namespace

int main(int, char** argv) {
  const std::map<std::string, void (*)(const tp::Bundle&)> cases{
      {"threads", threads},
      {"steps", steps},
      {"stream", stream},
      {"mistakes", mistakes},
      {"reload", reload},
      {"graphs", graphs},
      {"growth", growth},
      {"own_graph", own_graph},
      {"default_stream", default_stream},
      {"blocking_stream", blocking_stream},
      {"non_blocking_stream", non_blocking_stream},
      {"no_graphs", no_graphs}};
  cases.at(argv[1])(tp::Bundle(argv[2]));
}

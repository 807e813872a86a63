// What a service should do at start-up: load a bundle, and see that it gives the right answers
// on this GPU. The exit codes are those of trt-pipeline.
#include <trt_pipeline/engine.h>
#include <trt_pipeline/golden.h>

#include <iostream>

int main(int argc, char** argv) {
  namespace tp = trt_pipeline;
  if (argc != 2) {
    std::cerr << "usage: " << argv[0] << " BUNDLE\n";
    return 2;
  }
  try {
    const tp::Bundle bundle(argv[1], tp::Bundle::Verify::kEngineFiles);
    const tp::Engine engine(bundle);
    tp::Context context(engine);
    tp::self_test(bundle, [&](const tp::Tensors& inputs, int profile) {
      return context.run(inputs, cudaStreamPerThread, profile);
    });
    const tp::Manifest& manifest = bundle.manifest();
    std::cout << manifest.name
              << " matches the reference (golden batches: " << manifest.golden.size() << ").\n";
    return 0;
  } catch (const tp::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return error.exit_code();
  }
}

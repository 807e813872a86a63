// A strict stand-in for two GPUs, shared by the CUDA and TensorRT doubles. Work runs only when its
// stream is synchronised, device memory is on the heap where AddressSanitizer watches it, and any
// misuse aborts. DOUBLE_MODE lists departures from that, such as a call that fails.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <iostream>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

inline thread_local int current_device = 0;

inline void require(bool holds, const char* rule) {
  if (holds) return;
  std::cerr << "misuse: " << rule << '\n';
  std::abort();
}

inline bool mode(const char* word) {
  const char* words = std::getenv("DOUBLE_MODE");
  return words && std::strstr(words, word);
}

struct Heap {
  ~Heap() { require(devices.empty(), "device memory is freed"); }

  void require_ours(const void* memory) {
    const std::lock_guard lock(mutex);
    const auto found = devices.find(memory);
    require(found != devices.end() && found->second == current_device, "memory is this device's");
  }

  std::mutex mutex;
  std::map<const void*, int> devices;
};

inline Heap heap;

struct Graph {
  std::vector<std::function<void()>> work;
};

struct Stream {
  ~Stream() { require(queue.empty(), "queued work is waited for"); }

  // Work may wait for another stream, which may have waited for this one.
  void run_until(std::size_t count) {
    while (queued - queue.size() < count) {
      const auto work = std::move(queue.front());
      queue.pop_front();
      work();
    }
  }

  bool blocking = true;
  std::deque<std::function<void()>> queue{};
  std::size_t queued = 0;
  // How much of each other stream's work it has been told to wait for.
  std::map<const Stream*, std::size_t> waits{};
  Graph* capture = nullptr;
  bool invalidated = false;
};

struct Event {
  Stream* stream = nullptr;
  std::size_t count = 0;
};

// Null means the default stream.
Stream& resolve(cudaStream_t stream);

void submit(cudaStream_t handle, std::function<void()> work);

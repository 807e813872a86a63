// The files that keep TensorRT-RTX's compiled kernels, as trt_pipeline/gpu/runtime_cache.py has
// them. Whatever goes wrong with one costs only the time to compile again.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace trt_pipeline::detail {

// An empty `folder` means the default one. The result is empty if there is none.
std::filesystem::path runtime_cache_path(std::filesystem::path folder,
                                         const std::string& plan_sha256, const std::string& gpu,
                                         int cuda_driver);

// Empty if the file is missing or damaged.
std::string read_runtime_cache(const std::filesystem::path& path);
void write_runtime_cache(const std::filesystem::path& path, std::string_view content) noexcept;

}  // namespace trt_pipeline::detail

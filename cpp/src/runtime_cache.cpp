#include "runtime_cache.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <locale>
#include <random>
#include <sstream>

#include "sha256.h"
#include "text.h"

namespace trt_pipeline::detail {
namespace {

namespace fs = std::filesystem;

// A file is the SHA-256 of its content in hex, then the content.
constexpr std::size_t kDigestLength = 64;

std::string digest(std::string_view content) {
  Sha256 hash;
  hash.add(content);
  return hash.finish();
}

fs::path default_folder() {
  constexpr std::pair<const char*, const char*> kPlaces[] = {
      {"TRT_PIPELINE_CACHE", "kernels"},
      {"XDG_CACHE_HOME", "trt-pipeline/kernels"},
      {"HOME", ".cache/trt-pipeline/kernels"}};
  for (const auto& [variable, below] : kPlaces) {
    if (const char* value = std::getenv(variable); value && *value) return fs::path(value) / below;
  }
  return {};
}

}  // namespace

fs::path runtime_cache_path(fs::path folder, const std::string& plan_sha256, const std::string& gpu,
                            int cuda_driver) {
  if (folder.empty()) folder = default_folder();
  if (folder.empty()) return {};
  std::string name = concat(plan_sha256.substr(0, 32), "-", gpu, "-cuda", cuda_driver / 1000, ".",
                            cuda_driver % 1000 / 10);
  const auto unsafe = [](char letter) {
    return !std::isalnum(letter, std::locale::classic()) && letter != '.' && letter != '-';
  };
  std::replace_if(name.begin(), name.end(), unsafe, '_');
  return folder / name;
}

std::string read_runtime_cache(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string stored = bytes.str();
  std::string content = stored.substr(std::min(kDigestLength, stored.size()));
  return stored.substr(0, kDigestLength) == digest(content) ? content : "";
}

void write_runtime_cache(const fs::path& path, std::string_view content) noexcept try {
  if (path.empty() || content.empty() || read_runtime_cache(path) == content) return;
  fs::create_directories(path.parent_path());
  const fs::path scratch = path.parent_path() / concat(".", std::random_device()(), ".partial");
  std::ofstream file(scratch, std::ios::binary);
  file << digest(content) << content;
  file.close();
  std::error_code ignored;
  if (file) fs::rename(scratch, path, ignored);
  fs::remove(scratch, ignored);
} catch (const std::exception&) {
  // Destructors call this, and a cache is not worth a failure.
}

}  // namespace trt_pipeline::detail

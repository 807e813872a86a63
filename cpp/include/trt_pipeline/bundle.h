// A bundle on disk. No byte is handed out before it has matched its hash.
#pragma once

#include <filesystem>
#include <string>

#include "trt_pipeline/error.h"
#include "trt_pipeline/manifest.h"

namespace trt_pipeline {

class Bundle {
 public:
  enum class Verify {
    kAllFiles,
    // The plan and its plugins, for deployments that leave graphs/ or golden/ behind.
    kEngineFiles,
  };

  // Throws InputError, with the file's name, if the bundle is damaged.
  explicit Bundle(const std::filesystem::path& folder, Verify verify = Verify::kAllFiles);

  const std::filesystem::path& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }

  // These check the hash again, since a bundle can be replaced while a service has it open.
  std::string read(const std::string& name) const;
  std::string read_plan() const;
  std::filesystem::path verified_path(const std::string& name) const;

 private:
  std::filesystem::path folder_;
  Manifest manifest_;
};

}  // namespace trt_pipeline

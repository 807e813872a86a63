#include "trt_pipeline/bundle.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "sha256.h"
#include "text.h"

namespace trt_pipeline {
namespace {

namespace fs = std::filesystem;
using detail::concat;
using detail::in_quotes;
using detail::kRestore;
using detail::Sha256;

constexpr char kManifest[] = "manifest.json";
constexpr char kPlan[] = "model.plan";

HostError unreadable(const fs::path& file, const std::error_code& error) {
  return HostError(concat("cannot read ", file.string(), ": ", error.message(), "."));
}

// Whether `file` is there and is not a folder, a pipe or a device.
bool is_plain_file(const fs::path& file) {
  std::error_code error;
  const bool plain = fs::is_regular_file(file, error);
  if (error == std::errc::permission_denied) throw unreadable(file, error);
  return plain;
}

template <typename Consume>
void read_chunks(const fs::path& file, Consume consume) {
  std::ifstream stream(file, std::ios::binary);
  std::string chunk(1 << 16, '\0');
  while (stream.read(chunk.data(), static_cast<std::streamsize>(chunk.size())).gcount() > 0) {
    consume(std::string_view(chunk.data(), static_cast<std::size_t>(stream.gcount())));
  }
  if (!stream.eof()) throw unreadable(file, {errno, std::generic_category()});
}

// A file that the manifest names, which must not lead out of the bundle, even through a link.
fs::path locate(const fs::path& folder, const std::string& name) {
  const fs::path relative(name);
  bool inside = !relative.has_root_path() &&
                name.find_first_of(std::string_view("\\\0", 2)) == name.npos &&
                std::find(relative.begin(), relative.end(), "..") == relative.end();
  if (inside) {
    std::error_code unresolved;  // such a file is then found to be missing
    const fs::path root = fs::canonical(folder, unresolved);
    const fs::path real = fs::weakly_canonical(folder / relative, unresolved);
    inside = unresolved ||
             std::mismatch(root.begin(), root.end(), real.begin(), real.end()).first == root.end();
  }
  if (!inside) {
    throw InputError(concat((folder / kManifest).string(), " names ", in_quotes(name.c_str()),
                            ", which is outside the bundle. ", kRestore));
  }
  return folder / relative;
}

// Hashes the very bytes that it puts into `contents`, if that is given.
void check_file(const fs::path& file, const std::string& expected, std::string* contents) {
  if (!is_plain_file(file)) throw InputError(concat(file.string(), " is missing. ", kRestore));
  std::error_code unknown;
  if (const auto size = fs::file_size(file, unknown); contents && !unknown) contents->reserve(size);
  Sha256 hash;
  read_chunks(file, [&](std::string_view chunk) {
    hash.add(chunk);
    if (contents) contents->append(chunk);
  });
  if (hash.finish() != expected) {
    throw InputError(concat(file.string(),
                            " is damaged: its SHA-256 is not the one in the manifest. ", kRestore));
  }
}

const std::string& listed_hash(const Bundle& bundle, const std::string& name) {
  const auto& files = bundle.manifest().files;
  if (const auto found = files.find(name); found != files.end()) return found->second;
  throw InputError(concat((bundle.folder() / kManifest).string(), " has no hash for ",
                          in_quotes(name), ". ", kRestore));
}

Manifest read_manifest(const fs::path& folder) {
  const fs::path file = folder / kManifest;
  if (!is_plain_file(file)) {
    throw InputError(concat(folder.string(), " is not a bundle: it has no ", kManifest,
                            ". Name the folder that \"trt-pipeline run\" wrote."));
  }
  std::string text;
  read_chunks(file, [&](std::string_view chunk) { text += chunk; });
  return parse_manifest(text, file.string());
}

}  // namespace

Bundle::Bundle(const fs::path& folder, Verify verify)
    : folder_(fs::absolute(folder.empty() ? "." : folder)), manifest_(read_manifest(folder_)) {
  std::map<std::string, std::string> engine_files{{kPlan, manifest_.engine.sha256}};
  for (const PluginLibrary& library : manifest_.engine.plugins) {
    engine_files.emplace(library.path, library.sha256);
  }
  for (const auto& [name, hash] : engine_files) {
    const fs::path file = locate(folder_, name);
    if (listed_hash(*this, name) != hash) {
      throw InputError(concat((folder_ / kManifest).string(), " has two different hashes for ",
                              in_quotes(name), ". ", kRestore));
    }
    check_file(file, hash, nullptr);
  }
  for (const auto& [name, hash] : manifest_.files) {
    const fs::path file = locate(folder_, name);
    if (verify == Verify::kAllFiles && !engine_files.count(name)) check_file(file, hash, nullptr);
  }
}

std::string Bundle::read(const std::string& name) const {
  std::string contents;
  const fs::path file = locate(folder_, name);
  check_file(file, listed_hash(*this, name), &contents);
  return contents;
}

std::string Bundle::read_plan() const { return read(kPlan); }

fs::path Bundle::verified_path(const std::string& name) const {
  fs::path file = locate(folder_, name);
  check_file(file, listed_hash(*this, name), nullptr);
  return file;
}

}  // namespace trt_pipeline

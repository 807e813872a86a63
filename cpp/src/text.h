// Building messages.
#pragma once

#include <locale>
#include <sstream>
#include <string>

namespace trt_pipeline::detail {

inline constexpr char kRestore[] = "Copy the bundle again, or rebuild it.";

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.precision(4);
  (text << ... << parts);
  return text.str();
}

inline std::string in_quotes(const std::string& name) { return '"' + name + '"'; }

template <typename Items>
std::string join(const Items& items, const char* separator) {
  std::string text;
  const char* gap = "";
  for (const auto& item : items) {
    text += concat(gap, item);
    gap = separator;
  }
  return text;
}

}  // namespace trt_pipeline::detail
